# %% [markdown]
# # 8. Beyond two levels
#
# **What changes when the exposure has several levels, or is an amount?** Less than one might fear. There is now a
# potential outcome $Y(z)$ for every value $z$ of the exposure. The propensity score gives way to the **generalized
# propensity score**
#
# $$f(z \mid X),$$
#
# the probability of the value $z$ given the covariates or, for an amount, its probability density. The two formulas
# stay as they are.
#
# ## Several treatments
#
# NHEFS records exercise in 1971 as much (0), moderate (1) or little (2). What would the mean weight gain have been
# if everyone had taken each amount? A **multinomial logistic regression**, which is the logistic regression for
# more than two categories, gives each person three probabilities. As before, we weight people by the inverse of the
# probability of the level that they had.

# %%
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.stats import norm

import psformula as psf

nhefs = psf.datasets.nhefs()
covariates = "sex + race + age + I(age**2) + C(education)"
probabilities = smf.mnlogit(f"exercise ~ {covariates}", nhefs).fit(disp=False).predict()
for level in range(3):
    weight = (nhefs["exercise"] == level) / probabilities[:, level]
    print(f"exercise {level}: {np.average(nhefs['wt82_71'], weights=weight):.3f}")

# %% [markdown]
# We left out body weight in 1971. It was measured at the same visit as exercise, and may be a *result* of it. For
# psformula we must say that the codes 0, 1 and 2 are categories, by writing `factor()`, since they could as well be
# an amount.

# %%
formulas = (f"factor(exercise) ~ {covariates}", "wt82_71 ~ exercise")
means = psf.apo(*formulas, nhefs, estimators=["ipw", "naive"])
print(means.tidy()[["estimator", "level", "estimate", "std_error"]].round(3))
ax = means.plot()

# %% [markdown]
# The `ipw` rows are our three numbers. Unadjusted, those who exercised least gained least. They were also the
# oldest, and older people gain less. After adjustment the three levels are hard to tell apart. `ate` compares each
# level with a **reference level**, which is the first unless you name another. Balance is then checked for each
# such pair.

# %%
contrasts = psf.ate(*formulas, nhefs, reference=2, estimators="aipw")
print(contrasts.tidy()[["contrast", "estimate", "conf_low", "conf_high"]].round(2))
ax = contrasts.balance().plot()

# %% [markdown]
# ## A dose
#
# We call any exposure that is an amount a **dose**. Its average potential outcomes, as a function of $z$, form the
# **dose-response curve**. We model the dose by linear regression, with normal errors around the expected dose
# $b(X)$:
#
# $$f(z \mid X) = \frac{1}{\sigma \sqrt{2\pi}} \exp\left(-\frac{(z - b(X))^2}{2\sigma^2}\right).$$
#
# This gives *two* generalized scores, and they are used differently.
#
# - The **density** $f(z \mid X)$ depends on both the dose and the person. It says how likely that dose was for
#   them, so it is the one to weight by (Hirano and Imbens 2004).
# - The **expected dose** $b(X)$ depends on the person alone. People with the same expected dose draw their actual
#   doses from the same distribution, so it is a balancing score. It is the one to stratify, match or regress on
#   (Imai and van Dyk 2004).
#
# We simulate a dose of which each unit adds 0.5 to the outcome, and try both.

# %%
rng = np.random.default_rng(8)
x = rng.normal(size=3000)
dose = rng.normal(0.4 * x)
data = pd.DataFrame({"x": x, "dose": dose, "y": rng.normal(0.5 * dose + 2 * x)})

model = smf.ols("dose ~ x", data).fit()
data["expected"] = model.predict()
density = norm.pdf(dose, data["expected"], model.resid.std(ddof=0))
weight = norm.pdf(dose, dose.mean(), dose.std()) / density
print(f"weighting by the density:        {smf.wls('y ~ dose', data, weights=weight).fit().params['dose']:.3f}")
print(f"regressing on the expected dose: {smf.ols('y ~ dose + expected', data).fit().params['dose']:.3f}")

# %% [markdown]
# The weight has a numerator this time: the density of the dose with the covariates ignored. Without it, rare doses
# would get enormous weights merely for being rare. Such weights are called **stabilised**. The weighted regression
# of the outcome on the dose alone is a **marginal structural model**: a model for the average potential outcomes.

# %%
result = psf.ate("dose ~ x", "y ~ dose", data, estimators=["ipw", "ps_regression", "naive"])
print(result.tidy()[["estimator", "estimate", "std_error"]].round(3))
print(result.balance())

# %% [markdown]
# For a dose, `ate` reports the change in the mean outcome for each added unit. Both adjusted rows repeat our
# numbers and lie near 0.5, while the naive slope is more than twice that. There are no arms to compare now, so
# balance is the correlation of each covariate with the dose, which weighting brings near zero.
#
# ## A real curve
#
# `smkintensity82_71` is the change in cigarettes a day between the two visits. Like Hernán and Robins (2020), we
# keep those who smoked at most 25, since heavier smokers could have cut down by amounts that others could not. The
# outcome formula gives the curve's shape, here a parabola. This dose is far from normal, since many did not change at
# all, so a normal density would give wrong weights. **Entropy balancing** needs no density: it looks for the most even
# weights under which the dose is uncorrelated with the covariates.

# %%
light = nhefs[nhefs["smokeintensity"] <= 25].rename(columns={"smkintensity82_71": "change"})
formulas = (f"change ~ {covariates} + smokeintensity + wt71", "wt82_71 ~ change + I(change^2)")
ax = psf.apo(*formulas, light, estimators=["entropy_balancing", "regression"]).plot()
print(psf.ate(*formulas, light, at=[0, -10], estimators="entropy_balancing").tidy()[["contrast", "estimate"]].round(2))

# %% [markdown]
# Cutting down goes with gaining weight: ten fewer cigarettes add about 1.4 kg. The bands widen at the ends, where
# few people are.
#
# ## When weights fail
#
# Weighting needs every kind of person to turn up at every dose, which is far more to ask than overlap between two
# arms. In the next data, from Stephens, Nobre, Moodie and Schmidt (2023), the covariates nearly determine the dose.
# The true slope is 5.

# %%
chosen = ["naive", "ipw", "aipw", "stratification", "ps_regression", "g_estimation", "hirano_imbens"]
result = psf.ate("z ~ x1*x2*x3", "y ~ z", psf.datasets.continuous_design(1000, seed=1), estimators=chosen)
print(result.tidy()[["estimator", "estimate", "std_error", "marked"]].round(2))
ax = result.overlap().plot()

# %% [markdown]
# `ipw` is hardly better than `naive`, and the rows that weight are marked. `ps_regression` and `g_estimation`
# compare doses only among people with the same expected dose, and find the slope. They can because the effect is
# the same for everyone. `hirano_imbens` regresses the outcome on the dose and its density, and fails because the
# outcome does not depend on the density as its model assumes. That is why the default table leaves it out.
#
# ## What to remember
#
# - With several levels, each person has one probability for each, and everything works as with two. Positivity asks
#   more, since every level must be possible for everyone. A rare level is the usual weak point, so look at its
#   effective sample size.
# - With a dose, weight by the density, and stratify, match or regress on the expected dose.
# - Weights for a dose depend on the whole shape of its distribution, and not just on its mean. If the dose is
#   skewed or a count, a normal density is wrong, and psformula marks the rows that need one. The rows that use only
#   the expected dose are unaffected, and so is `entropy_balancing`, which then becomes the primary row.
# - The outcome formula sets the shape of the curve. A straight line gives one slope, and hides any threshold or
#   turning point, so draw a flexible curve before you settle for it.
# - Read a curve only over the doses that people like yours really received.
#
# ## Exercises
#
# 1. Estimate the effects of exercise among those who took little. The level that defines an ATT is called `focal`.
# 2. Use `ns(change, 3)` for the curve. Where does it differ from the parabola?
# 3. In the simulated dose, raise 0.4 to 1.5. Which of the two scores still works?
#
# ### Answers
#
# **1.** Both other levels are reweighted to resemble those who took little. The intervals again include zero.

# %%
little = psf.ate(
    f"factor(exercise) ~ {covariates}", "wt82_71 ~ exercise", nhefs, estimand="ATT", focal=2, estimators="aipw"
)
print(little.tidy()[["contrast", "estimate", "conf_low", "conf_high"]].round(2))

# %% [markdown]
# **2.** Mostly at the ends, where there are few people and the formula decides the shape.

# %%
for shape in ("change + I(change^2)", "ns(change, 3)"):
    curve = psf.apo(formulas[0], f"wt82_71 ~ {shape}", light, at=[-20, -10, 0, 10, 30], estimators="regression")
    print(f"{shape:22}", curve.tidy()["estimate"].round(1).tolist())

# %% [markdown]
# **3.** The expected dose. The density's weights now rest on a handful of rows, and their estimate is marked.

# %%
dose = rng.normal(1.5 * x)
harder = data.assign(dose=dose, y=rng.normal(0.5 * dose + 2 * x))
found = psf.ate("dose ~ x", "y ~ dose", harder, estimators=["ps_regression", "ipw"])
print(found.tidy()[["estimator", "estimate", "std_error", "marked"]].round(2))
