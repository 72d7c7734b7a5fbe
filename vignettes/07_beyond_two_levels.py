# %% [markdown]
# # Beyond two levels
#
# **What changes when the exposure has several levels, or is a dose?** The score becomes the probability, or
# density, of each value given the covariates. The two formulas stay as they are.
#
# ## Several treatments
#
# NHEFS records exercise as much (0), moderate (1) or little (2). Those numbers could be a dose, so we say
# with `factor()` that they are categories.

# %%
import psformula as psf

nhefs = psf.datasets.nhefs()
covariates = "sex + race + age + I(age^2) + factor(education) + smokeintensity + wt71"
formulas = (f"factor(exercise) ~ {covariates}", "wt82_71 ~ exercise")

means = psf.apo(*formulas, nhefs, estimators=["naive", "stratification", "ipw", "aipw"])
ax = means.plot()

# %% [markdown]
# Unadjusted, those who exercised least gained least. They were also the oldest, and older people gain less.
# After adjustment the three levels are hard to tell apart. `ate` gives the contrasts, against any reference.

# %%
contrasts = psf.ate(*formulas, nhefs, reference=2, estimators=["naive", "ipw", "aipw"])
print(contrasts)
ax = contrasts.balance().plot()

# %% [markdown]
# ## A dose
#
# `smkintensity82_71` is the change in cigarettes a day. Like Hernán and Robins, we keep those who smoked at
# most 25, because only they could have had most of the changes. The outcome formula gives the curve's shape.

# %%
light = nhefs[nhefs["smokeintensity"] <= 25].rename(columns={"smkintensity82_71": "change"})
formulas = (f"change ~ {covariates}", "wt82_71 ~ change + I(change^2)")

curves = psf.apo(*formulas, light, estimators=["regression", "ipw", "aipw"])
ax = curves.plot()

# %% [markdown]
# Cutting down goes with gaining weight, and the bands widen where few people are. `ate` gives the curve's
# average slope or, with `at`, compares doses.

# %%
print(psf.ate(*formulas, light))
print(psf.ate(*formulas, light, at=[0, -10], estimators="aipw").tidy()[["contrast", "estimate"]].round(2))

# %% [markdown]
# ## When weights fail
#
# Weighting needs every kind of person to turn up at every dose. In the design of Nobre, Stephens, Moodie
# and Schmidt the covariates nearly determine the dose. The true slope is 5.

# %%
result = psf.ate("z ~ x1*x2*x3", "y ~ z", psf.datasets.continuous_design(1000, seed=1))
print(result)
ax = result.overlap().plot()

# %% [markdown]
# `ipw` is hardly better than `naive`, and the table marks the weighting rows. `ps_regression` and
# `g_estimation` compare doses only among people with the same expected dose, and find the slope. They can
# because the effect is the same for everyone. `hirano_imbens` fails for another reason: the outcome does
# not depend on the density in the way that its model assumes.
#
# ## Exercises
#
# 1. Estimate the effect of exercise among those who took little: `estimand="ATT", focal=2`.
# 2. Use `ns(change, 3)` for the curve. Where does it differ from the parabola?
# 3. Run the dose analysis on all of NHEFS. What does the table say, and why?
