# %% [markdown]
# # Weighting and double robustness
#
# **What do we gain by modelling both the exposure and the outcome?** `ipw` needs the first model and
# `regression` the second. `aipw` starts from the regression's predictions and adds the weighted mean of its
# residuals. If the predictions are right, the residuals average to nothing. If the weights are right, that
# mean is exactly the regression's error. One right model is enough.
#
# In these data both true models need `x` and its square. The effect is 1.

# %%
from functools import partial

import pandas as pd
import statsmodels.formula.api as smf
from numpy.random import default_rng
from scipy.special import expit

import psformula as psf


def generate(n, rng):
    x = rng.uniform(-2, 2, n)
    z = rng.binomial(1, expit(0.8 * x + 0.5 * x**2 - 0.7))
    return pd.DataFrame({"x": x, "z": z, "y": rng.normal(z + 2 * x + x**2)})


def analysis(score, outcome):
    return partial(psf.ate, f"z ~ {score}", f"y ~ z + {outcome}", estimators=["regression", "ipw", "aipw"])


right, wrong = "x + I(x^2)", "x"
analyses = {
    "both right": analysis(right, right),
    "outcome wrong": analysis(right, wrong),
    "score wrong": analysis(wrong, right),
    "both wrong": analysis(wrong, wrong),
}
study = psf.simulate(generate, analyses, truth=1, n=1000, replicates=100, seed=1)
print(study[["analysis", "estimator", "bias", "sd", "coverage"]].round(2))
ax = study.plot("bias")

# %% [markdown]
# `regression` and `ipw` each fail with their own model. `aipw` fails only with both, and then it is no
# better than they are: two chances are not a guarantee.
#
# ## The same idea as one regression
#
# Bang and Robins (2005) reach double robustness by adding the weights to the outcome model as covariates.
# We can do it by hand. The predictions must use the weight that each row would have at the exposure being
# predicted, not the one that it has.

# %%
data = generate(1000, default_rng(2))
result = psf.ate(f"z ~ {right}", "y ~ z + x", data, estimators=["aipw", "bang_robins", "tmle"])
e = result.scores


def with_weights(z):
    return data.assign(z=z, treated=z / e, untreated=(1 - z) / (1 - e))


model = smf.ols("y ~ z + x + treated + untreated", with_weights(data["z"])).fit()
print(f"by hand: {(model.predict(with_weights(1)) - model.predict(with_weights(0))).mean():.4f}")
print(result.tidy()[["estimator", "estimate", "std_error"]].round(4))

# %% [markdown]
# ## Is AIPW more precise than IPW?
#
# With both models right and many rows, it is at least as precise: compare the `sd` of the two in the first
# rows of the simulation. With a wrong outcome model there is no such promise. Here each arm's outcome rises
# where that arm is common and is flat where it is rare, so a straight line misleads just where the weights are largest.


# %%
def generate_bent(n, rng):
    x = rng.uniform(-2, 2, n)
    z = rng.binomial(1, expit(1.5 * x))
    return pd.DataFrame({"x": x, "z": z, "y": rng.normal(z + 3 * abs(x) * (z == (x > 0)), 0.5)})


bent = {"propensity": "z ~ x", "outcome": "y ~ z", "estimators": ["ipw", "aipw"], "inference": "sandwich"}
study = psf.simulate(generate_bent, bent, truth=1, n=1000, replicates=200, seed=1)
print(study[["estimator", "bias", "sd", "sd_mcse"]].round(3))

# %% [markdown]
# Both are unbiased, because the score is right, but now `aipw` varies more.
#
# ## Exercises
#
# 1. Add `"weighted_regression"` and `"tmle"` to the first simulation. Are they doubly robust?
# 2. In the last one, give `aipw` the outcome formula `"y ~ z * bs(x, df=5)"`. Which is more precise now?
# 3. Add 1,000 to `y`, and compare `ipw` with `ipw_ht`. Why does only one of them move?
