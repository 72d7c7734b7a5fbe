# %% [markdown]
# # 6. Weighting and double robustness
#
# **What do we gain by modelling both the exposure and the outcome?** Weighting needs a right model for the score.
# Standardisation needs a right model for the outcome. This lesson combines them into an estimator that needs only
# one of the two, without our having to know which.
#
# A model is *right* if its formula can describe the truth: it has every confounder, and every curve and interaction
# that matters. We never know that of a real model, which is why a second chance is worth having. In the data below,
# both true models need `x` and its square, so we can spoil either one by leaving the square out. The effect is 1.

# %%
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

import psformula as psf


def generate(n, rng):
    x = rng.uniform(-2, 2, n)
    z = rng.binomial(1, expit(0.8 * x + 0.5 * x**2 - 0.7))
    return pd.DataFrame({"x": x, "z": z, "y": rng.normal(z + 2 * x + x**2)})


def show(result):
    print(result.tidy()[["estimator", "estimate", "std_error"]].round(4))


data = generate(1000, np.random.default_rng(4))
right, wrong = "x + I(x**2)", "x"
z, y = data["z"], data["y"]
e = smf.logit(f"z ~ {right}", data).fit(disp=False).predict()

# %% [markdown]
# ## Two forms of weighting
#
# Give each treated person the weight $w_1 = Z / e$, which is zero for the untreated. Likewise
# $w_0 = (1 - Z) / (1 - e)$. There are two ways to turn a weighted sum into an estimate of $E[Y(1)]$:
#
# $$\frac{\sum w_1 Y}{n} \qquad \text{or} \qquad \frac{\sum w_1 Y}{\sum w_1}.$$
#
# The first is the **Horvitz-Thompson** form, `ipw_ht`. It relies on the weights adding up to $n$, as they do on
# average. The second is the **normalised** or Hájek form, `ipw`, an ordinary weighted mean.

# %%
w1, w0 = z / e, (1 - z) / (1 - e)
print(f"the weights add up to {w1.sum():.0f} and {w0.sum():.0f}")
print(f"Horvitz-Thompson {(w1 * y).mean() - (w0 * y).mean():.4f}")
print(f"normalised       {np.average(y, weights=w1) - np.average(y, weights=w0):.4f}")
show(psf.ate(f"z ~ {right}", "y ~ z", data, estimators=["ipw_ht", "ipw"]))

# %% [markdown]
# The sums miss 1,000 a little, and so the forms differ. Both are **consistent**: they close in on the truth as the
# sample grows. Prefer the normalised one. It always stays within the range of the outcomes, and the first exercise
# shows another reason.
#
# ## Augmented weighting
#
# Let $m_1(X)$ be an outcome model's prediction for a person if treated. Standardisation averages it. **Augmented
# inverse probability weighting** (AIPW; Robins, Rotnitzky and Zhao 1994) adds the weighted mean of the model's
# residuals:
#
# $$\hat E[Y(1)] = \frac1n \sum m_1(X) + \frac1n \sum w_1\,(Y - m_1(X)).$$
#
# If the outcome model is right, the first term is the answer, and the residuals average to nothing under any
# weights. If instead the score is right, the second term estimates how far the predictions are off in the whole
# population, and corrects them by just that. An estimator that is consistent in either case is **doubly robust**.
# We try it with an outcome model that lacks the square.

# %%
model = smf.ols("y ~ z + x", data).fit()
m1, m0 = model.predict(data.assign(z=1)), model.predict(data.assign(z=0))
predicted, correction = (m1 - m0).mean(), (w1 * (y - m1) - w0 * (y - m0)).mean()
print(f"predicted {predicted:.4f} + correction {correction:.4f} = {predicted + correction:.4f}")
show(psf.ate(f"z ~ {right}", "y ~ z + x", data, estimators=["regression", "aipw"]))

# %% [markdown]
# The wrong regression gives about 1.6, and the correction brings it back to about 1. Now for all four cases, on a
# hundred data sets each.


# %%
def analysis(score, outcome, estimators=("regression", "ipw", "aipw")):
    return partial(psf.ate, f"z ~ {score}", f"y ~ z + {outcome}", estimators=list(estimators))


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
# Read down the `bias` column. `regression` and `ipw` each fail with their own model. `aipw` fails only with both,
# and then it is no better than they are: two chances are not a guarantee. The `coverage` column tells the same
# story more harshly. A biased row almost never covers, since its interval is as narrow as ever and sits in the
# wrong place. This is why `aipw` is the primary row. It also suggests a check on real data: if `regression` and
# `ipw` disagree by much more than their errors, at least one of your two models is wrong.
#
# ## The same idea as one regression
#
# Least squares makes the residuals sum to zero against every term in the model. So if $w_1$ and $w_0$ are
# themselves terms, AIPW's correction is zero, and plain standardisation is already doubly robust. Scharfstein,
# Rotnitzky and Robins (1999) noticed this, and Bang and Robins (2005) developed it.
#
# For a difference only the *difference* of the two corrections has to vanish. One added term is then enough, which
# is their **contrast form**:
#
# $$h(Z, X) = \frac{Z}{e(X)} - \frac{1 - Z}{1 - e(X)}.$$
#
# Take care when predicting. The added term depends on the exposure, so it must be recomputed at the exposure that
# we predict for.


# %%
def at(exposure):
    return data.assign(z=exposure, h=exposure / e - (1 - exposure) / (1 - e))


extended = smf.ols("y ~ z + x + h", at(z)).fit()
print(f"by hand: {(extended.predict(at(1)) - extended.predict(at(0))).mean():.4f}")
relatives = {
    "one term": psf.BangRobins(form="contrast"),
    "two terms": "bang_robins",
    "weighted_regression": "weighted_regression",
    "tmle": "tmle",
}
show(psf.ate(f"z ~ {right}", "y ~ z + x", data, estimators=relatives))

# %% [markdown]
# The last two rows remove the correction in other ways. `weighted_regression` fits the outcome model with the
# weights. **Targeted maximum likelihood** (`tmle`) nudges the predictions along $w_1$ and $w_0$ on the logit scale,
# so that they cannot leave the outcome's range. All four are doubly robust, and all differ somewhat in a sample,
# the more so when the outcome model is poor. Those that use the weights as *terms* suffer most from poor overlap,
# since a prediction then extrapolates along a very large weight.
#
# ## Choosing the outcome model
#
# A bare `y ~ z` gives these estimators a default: the score's terms, with separate coefficients in each arm. Write
# covariates in the outcome formula, and it is used just as you wrote it. Three rules help.
#
# - Include every confounder in both models. Double robustness is a second chance only if each model could be right
#   alone.
# - Add strong predictors of the outcome, and let curves be curves. The smaller the residuals, the narrower the
#   interval.
# - Judge the model by its residuals, never by the effect that it gives.

# %%
for outcome in ("y ~ z + x", f"y ~ z + {right}"):
    result = psf.ate(f"z ~ {right}", outcome, data, estimators="aipw")
    residuals = result.outcome_model.resid_response.groupby(pd.qcut(data["x"], 5, labels=False)).mean()
    print(f"SE {result.tidy()['std_error'].item():.3f}; mean residual by fifth of x: {residuals.round(1).tolist()}")

# %% [markdown]
# The first model's residuals are high at both ends and low in the middle, which asks for a square. With it they are
# flat, and the error is smaller.
#
# ## What to remember
#
# - Use normalised weights.
# - A doubly robust estimator needs one right model of two. With both right, it is also at least as precise as
#   weighting alone.
#
# ## Exercises
#
# 1. Add 1,000 to `y`, and compare `ipw` with `ipw_ht`. Why does only one of them move?
# 2. Are `weighted_regression` and `tmle` doubly robust? Repeat the two middle cases of the simulation.
# 3. It is often said that AIPW is more precise than IPW. Is that so in the simulation above?
#
# ### Answers
#
# **1.** The two arms' weights have different sums, so the Horvitz-Thompson form adds a different share of the 1,000
# to each arm. An effect should not depend on where the scale starts.

# %%
show(psf.ate(f"z ~ {right}", "y ~ z", data.assign(y=y + 1000), estimators=["ipw_ht", "ipw"]))

# %% [markdown]
# **2.** Yes. Both have almost no bias in either case.

# %%
others = ("weighted_regression", "tmle")
cases = {"outcome wrong": analysis(right, wrong, others), "score wrong": analysis(wrong, right, others)}
found = psf.simulate(generate, cases, truth=1, n=1000, replicates=40, seed=1)
print(found[["analysis", "estimator", "bias"]].round(2))

# %% [markdown]
# **3.** With both models right it is: compare their `sd`. That is all that theory promises. With a wrong outcome
# model AIPW stays consistent, but it can be the less precise of the two.

# %%
print(study.tidy().pivot(index="analysis", columns="estimator", values="sd")[["ipw", "aipw"]].round(3))
