# %% [markdown]
# # Why adjust
#
# **Why does a difference of means answer the question in a trial, but not in an observational study?** The
# argument follows Erica Moodie's lecture *Propensity Scores and Covariate Balance*.
#
# Everyone has two potential outcomes: `y0` without treatment, and `y1` with it. In a simulation we can see
# both. Here frail people do worse either way, and treatment adds 2 for everyone.

# %%
import numpy as np
import pandas as pd
from scipy.special import expit

import psformula as psf

rng = np.random.default_rng(1)
people = pd.DataFrame({"frailty": rng.normal(size=2000)})
people["y0"] = rng.normal(50 - 4 * people["frailty"], 3)
people["y1"] = people["y0"] + 2
print(people.head(3).round(1))


# %% [markdown]
# A study shows one of the two for each person. What matters is how that one is chosen.


# %%
def observe(chance):
    treated = rng.binomial(1, chance, len(people))
    return people[["frailty"]].assign(treated=treated, y=np.where(treated, people["y1"], people["y0"]))


trial = observe(0.5)
print(psf.ate("treated ~ frailty", "y ~ treated", trial, estimators=["naive", "ipw"]))

# %% [markdown]
# A coin decided, so both arms are samples of the same people, and both intervals cover 2. Adjusting is not
# needed, although it narrows the interval by removing the imbalance that chance left.
#
# Now let doctors decide. They treat the frail more often.

# %%
clinic = observe(expit(people["frailty"]))
result = psf.ate("treated ~ frailty", "y ~ treated", clinic, estimators=["naive", "regression", "ipw"])
print(result)
ax = result.overlap().plot()

# %% [markdown]
# The naive row now says that a helpful treatment harms. It compares frail people with fit ones. The other
# two rows compare like with like, and come back to about 2. `regression` predicts both outcomes for everyone.
# `ipw` counts each person as often as it takes to rebuild the whole group from one arm.
#
# ## The five assumptions
#
# | assumption | in words | can data check it? |
# |---|---|---|
# | a correct model | for the exposure or for the outcome, depending on the estimator | partly, by balance |
# | no unmeasured confounding | given the covariates, treatment is as good as random | no |
# | no interference | my treatment does not change your outcome | no |
# | positivity | every kind of person could have had either treatment | partly, by overlap |
# | a well-defined exposure | "treated" means one thing | no |
#
# The second fails quietly. Suppose that we have only a noisy measure of frailty.

# %%
clinic["measured"] = rng.normal(clinic["frailty"])
noisy = psf.ate("treated ~ measured", "y ~ treated", clinic, estimators=["naive", "regression", "ipw"])
print(noisy.tidy()[["estimator", "estimate", "conf_low", "conf_high"]].round(2))
ax = noisy.balance(extra="frailty").plot()

# %% [markdown]
# The measured variable is balanced, the two methods agree, and both are far from 2. Frailty itself is still
# out of balance, which only a simulation lets us see.
#
# ## Exercises
#
# 1. Make the doctors treat the fit more often. Which way does the naive row err?
# 2. Analyse the trial with `"treated ~ 1"` and `scores=0.5`. Why do `ipw` and `ipw_ht` differ?
# 3. Treat everyone with frailty above 0 and nobody else. Which assumption fails, and what does `ate` say?
