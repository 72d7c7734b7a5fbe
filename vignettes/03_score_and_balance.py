# %% [markdown]
# # The score and balance
#
# **How do we know that a propensity model is good enough?** Not by how well it predicts. Among people with
# the same true score, the covariates are distributed alike in both groups (Rosenbaum and Rubin 1983). So
# we judge a model by the balance that it produces, and can do so before we see any outcome.
#
# In this cohort the young and the old are treated more often than the middle-aged. The effect is 1.

# %%
import numpy as np
import pandas as pd
from scipy.special import expit

import psformula as psf

rng = np.random.default_rng(3)
age, smoker = rng.uniform(20, 80, 3000), rng.binomial(1, 0.3, 3000)
curve = ((age - 50) / 20) ** 2
treated = rng.binomial(1, expit(-1.5 + 1.2 * curve + 0.8 * smoker))
y = rng.normal(treated + 2 * curve + smoker)
cohort = pd.DataFrame({"age": age, "smoker": smoker, "treated": treated, "y": y})

first = psf.propensity("treated ~ age + smoker", cohort)
print(first.balance(extra="I((age - 50)^2)"))

# %% [markdown]
# After weighting, the mean age agrees. Its spread does not: the variance ratio is far from 1, and the squared
# distance from 50, which we asked for as an extra term, is as unbalanced as before. A straight line in age
# cannot describe who is treated. We let it bend.

# %%
second = psf.propensity("treated ~ ns(age, 3) + smoker", cohort)
ax = second.balance(extra="I((age - 50)^2)").plot()

# %% [markdown]
# Now everything is balanced, and we may look at the outcome. The repair matters.

# %%
for name, design in {"straight": first, "spline": second}.items():
    row = psf.ate(design, "y ~ treated", estimators="ipw").tidy().iloc[0]
    print(f"{name:9}{row['estimate']:.2f} ({row['conf_low']:.2f} to {row['conf_high']:.2f})")

# %% [markdown]
# ## Positivity
#
# No model helps where one group has no counterparts. Suppose that a rural clinic never gives the treatment.

# %%
cohort["clinic"] = np.where((cohort.index < 150) & (cohort["treated"] == 0), "rural", "city")
formulas = ("treated ~ ns(age, 3) + smoker + clinic", "y ~ treated")
try:
    psf.ate(*formulas, cohort)
except psf.PsformulaError as error:
    print(error)

# %% [markdown]
# The data hold nothing on how rural patients would fare if treated, so there is no effect for everyone to
# estimate. The effect on the treated needs only untreated counterparts of the treated, and those exist.

# %%
on_treated = psf.ate(*formulas, cohort, estimand="ATT", estimators=["matching", "ipw", "aipw"])
print(on_treated)
ax = on_treated.overlap().plot()

# %% [markdown]
# ## Exercises
#
# 1. Repair the first model with `I(age^2)`, and then with `cut(age, 4)`. Which balances better?
# 2. Compare `second.balance(estimators=["ipw", "matching", "entropy_balancing"])`.
# 3. Raise the coefficient 1.2 until the table warns of poor overlap. Then try `trim="crump"`.
