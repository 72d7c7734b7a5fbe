# %% [markdown]
# # 5. Regression on the score
#
# **If the score is all that we need to adjust for, why not put it in a regression?** We can. Strata treat the score
# as a set of categories, and a regression treats it as a number, which wastes less. This lesson shows how, why the
# simplest version works better than it seems to deserve, and why the interval that a regression program prints for
# it is wrong.
#
# ## Three steps
#
# Among people with the same score $e$, treatment is as good as random. So the mean outcome of those who got
# treatment $z$, which we write $\mu(z, e)$, is what all people with that score would have had under $z$. Averaging
# over everyone's scores gives the average potential outcome:
#
# $$E[Y(z)] = E[\mu(z, e(X))].$$
#
# This is the standardisation of lesson 2, with one number in place of all the covariates. The recipe is to fit the
# score, to regress the outcome on the exposure and the score, and to average that model's predictions under each
# exposure.
#
# In our data the effect is 2 for everyone. The outcome depends on the two confounders in an awkward way, which we
# shall never model.

# %%
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

import psformula as psf


def generate(n, rng, varying=0):
    x1, x2 = rng.uniform(-2, 2, (2, n))
    z = rng.binomial(1, expit(0.8 * x1 + 0.5 * x2 - 1))
    effect = 2 + varying * x1
    return pd.DataFrame({"x1": x1, "x2": x2, "z": z, "y": rng.normal(effect * z + 2 * np.exp(x1) + 4 * x2)})


data = generate(2000, np.random.default_rng(5))
data["e"] = smf.logit("z ~ x1 + x2", data).fit(disp=False).predict()
model = smf.ols("y ~ z + e", data).fit()
effects = model.predict(data.assign(z=1)) - model.predict(data.assign(z=0))
print(f"by hand: {effects.mean():.3f}; the coefficient of z: {model.params['z']:.3f}")

# %% [markdown]
# With no interaction in the model, every person's two predictions differ by the coefficient of `z`, so the third
# step only returns that coefficient. It is close to 2, where the naive difference is above 7. The third step earns
# its place when the model has an interaction, or is logistic, for then no one coefficient is the effect.
#
# ## Why a wrong model gives the right answer
#
# The outcome is certainly not a straight line in the score. To see why that did no harm, think of $Z - e(X)$, the
# exposure less its expected value. It is the part of the exposure that was left to chance, so it is uncorrelated
# with *any* function of the covariates.
#
# If the effect is $\tau$ for everyone, then $Y - \tau Z$ is each person's outcome without treatment. That depends
# on the covariates, but not on the toss that decided treatment. So we look for the $\tau$ that makes the two
# uncorrelated:
#
# $$\sum_i (Z_i - e_i)(Y_i - \tau Z_i) = 0, \qquad \hat\tau = \frac{\sum (Z_i - e_i) Y_i}{\sum (Z_i - e_i) Z_i}.$$
#
# An equation that defines an estimate by setting a sum to zero is an **estimating equation**. Solving this one is
# **g-estimation** (Robins, Mark and Newey 1992). It says nothing of how the outcome depends on the covariates.

# %%
chance = data["z"] - data["e"]
print(f"by hand: {(chance * data['y']).sum() / (chance * data['z']).sum():.3f}")

formulas = ("z ~ x1 + x2", "y ~ z")
result = psf.ate(*formulas, data, estimators=["ps_regression", "g_estimation", "naive"])
print(result)

# %% [markdown]
# The two adjusted rows repeat our two numbers, and nearly agree with each other. That is no accident. Least squares
# finds the coefficient of `z` from the part of `z` that the other terms do not explain. When the other term is the
# score, that part is almost exactly $Z - e$. So the regression solves nearly the same equation, and inherits its
# indifference to the outcome's shape. We return to the label `ATO` below.
#
# ## The interval
#
# The regression program believes its model. It takes everything in the residuals for noise, and the score for a
# known quantity.

# %%
print(f"the regression's own error: {model.bse['z']:.3f}")
print(f"psformula's:                {result.tidy()['std_error'][0]:.3f}")

# %% [markdown]
# psformula's error is the **sandwich**. It writes the estimating equations of the score and of the outcome as one
# system, and works out how far each person moves the final estimate through both: their **influence value**. The
# sum of the squares of those values is the variance, whether or not the outcome model is true. A simulation shows
# which error to believe. `inference="naive"` asks for the regression's own.

# %%
shared = {"propensity": formulas[0], "outcome": formulas[1], "estimators": "ps_regression"}
analyses = {kind: shared | {"inference": kind} for kind in ("naive", "sandwich")}
study = psf.simulate(generate, analyses, truth=2, n=1000, replicates=150, seed=1)
print(study[["analysis", "sd", "mean_std_error", "coverage"]].round(3))

# %% [markdown]
# An honest standard error equals `sd`, the true spread of the estimates. The sandwich does. The regression's own is
# too large. It may seem odd that *estimating* the score makes the answer more precise than knowing it would. But a
# fitted score also captures the imbalance that arose by chance in this sample, and so removes it.
#
# ## When the effect varies
#
# The argument assumed one effect for everyone. Suppose now that it grows with `x1`, and still averages 2. A single
# coefficient then settles on a weighted mean of the effects, with weights $e(1 - e)$. They are largest for people
# whose treatment was most in doubt. This is the **average effect in the overlap population**, or ATO, which
# explains the label.
#
# To get the ATE, the model must let the effect change with the score. It then has to be right about $\mu(z, e)$, so
# we give each arm its own spline. In `PSRegression` the score is called `ps`.

# %%
varied = generate(20_000, np.random.default_rng(6), varying=2)
versions = {"one coefficient": "ps_regression", "a curve in each arm": psf.PSRegression("z * bs(ps, df=5)")}
result = psf.ate(*formulas, varied, estimators=versions)
print(result.tidy()[["estimator", "estimand", "estimate", "std_error"]].round(2))
ax = result.plot()

# %% [markdown]
# The first row is well above 2, because the people in doubt have high values of `x1`, and gain more. The second is
# near 2. Neither is wrong. They answer different questions, which lesson 7 compares.
#
# ## What to remember
#
# - A regression on the exposure and the score removes confounding even if it describes the outcome badly, provided
#   that the score is right.
# - With one coefficient for the exposure it estimates the ATO.
# - Its conventional standard error is not to be believed.
#
# ## Exercises
#
# 1. Check that the first row above is the ATO, by averaging the true effects with weights $e(1 - e)$.
# 2. Add `x1` and `x2` to the outcome formula, and then `exp(x1)` and `x2`. What happens to the error?
# 3. Leave `x2` out of the score but keep it in the outcome formula. Is the estimate still right?
#
# ### Answers
#
# **1.** The weighted mean of the true effects lies within the first row's margin of error.

# %%
e = result.scores
print(round(np.average(2 + 2 * varied["x1"], weights=e * (1 - e)), 2))

# %% [markdown]
# **2.** Straight lines change little, since fitting the score had already balanced those terms. The true shape
# removes more noise, and the error falls. Covariates in the outcome formula buy precision, and the score guards
# against their being wrong.

# %%
for outcome in ("y ~ z", "y ~ z + x1 + x2", "y ~ z + exp(x1) + x2"):
    row = psf.ate(formulas[0], outcome, data, estimators="ps_regression").tidy().iloc[0]
    print(f"{outcome:22}{row['estimate']:.2f} (SE {row['std_error']:.3f})")

# %% [markdown]
# **3.** Yes, provided that the outcome formula is right. Then the residuals are pure noise, and it does not matter
# what they are multiplied by. Needing only one of two models to be right is the subject of the next lesson.

# %%
partly = psf.ate("z ~ x1", "y ~ z + exp(x1) + x2", data, estimators="g_estimation")
print(partly.tidy()[["estimate", "conf_low", "conf_high"]].round(2))
