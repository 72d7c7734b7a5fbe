# %% [markdown]
# # Which effect
#
# **Why do the rows of one table differ?** Partly by chance. But where the effect varies between people,
# there is no single effect to find, only averages over some group.
#
# | estimand | averages over | answers |
# |---|---|---|
# | ATE | everyone | should all be treated, or none? |
# | ATT | the treated | should we go on treating those we treat? |
# | ATC | the untreated | should we extend treatment to the rest? |
# | ATO | those who could well go either way | what should we do in the doubtful cases? |
#
# Here the severely ill benefit more, and they are the ones who are treated.

# %%
import numpy as np
import pandas as pd
from scipy.special import expit

import psformula as psf

rng = np.random.default_rng(6)
severity = rng.uniform(-2, 2, 20_000)
score, effect = expit(severity - 1.2), 2 + severity
treated = rng.binomial(1, score)
data = pd.DataFrame({"severity": severity, "treated": treated, "y": rng.normal(effect * treated - severity)})

formulas = ("treated ~ severity", "y ~ treated")
for estimand, tilt in {"ATE": None, "ATT": score, "ATC": 1 - score, "ATO": score * (1 - score)}.items():
    estimate = psf.ate(*formulas, data, estimand=estimand, estimators="aipw").tidy()["estimate"][0]
    print(f"{estimand}: estimated {estimate:.2f}, true {np.average(effect, weights=tilt):.2f}")

# %% [markdown]
# All four are right, for four different questions. Choose the question before the method.
#
# Two estimators choose for you. `ps_regression` and `g_estimation` fit one coefficient for the effect, which
# settles on the ATO. The table says so in its `estimand` column.

# %%
result = psf.ate(*formulas, data)
print(result)
ax = result.plot()

# %% [markdown]
# Let the effect vary in their model, and they return to the ATE.

# %%
varying = psf.ate("treated ~ severity", "y ~ treated * severity", data, estimators=["ps_regression", "g_estimation"])
print(varying.tidy()[["estimator", "estimand", "estimate"]].round(2))

# %% [markdown]
# ## Differences and ratios
#
# Every scale compares the same two numbers: the risk if all were treated, and the risk if none were.

# %%
data["event"] = rng.binomial(1, expit(np.log(3) * treated + 1.5 * severity - 1))
formulas = ("treated ~ severity", "event ~ treated + severity")
print(psf.apo(*formulas, data, estimators="aipw").tidy()[["level", "estimate"]].round(3))
for scale in ("difference", "ratio", "odds_ratio"):
    result = psf.ate(*formulas, data, scale=scale, estimators="aipw")
    print(f"{scale:11}{result.tidy()['estimate'][0]:.2f}")
print(f"the outcome model's own odds ratio: {np.exp(result.outcome_model.params['treated']):.2f}")

# %% [markdown]
# Treatment triples each person's odds, and the logistic model finds about 3. Yet the odds ratio of the
# population's risks is near 2. Neither is biased: an odds ratio does not survive averaging over people with
# different risks, even in a trial. psformula always reports the population's.
#
# ## Exercises
#
# 1. Make the effect constant. What happens to the four estimands?
# 2. Make the score `expit(4 * severity)`. Which estimand keeps a narrow interval, and why?
# 3. Split `severity` at 0 into a new column, and pass it as `by=`.
