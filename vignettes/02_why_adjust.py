# %% [markdown]
# # 2. Why adjust
#
# **Why does a difference of means answer the question in a trial, but not in an observational study?** In a
# randomised trial a coin decides who is treated. In an **observational study** patients and doctors decide, and we
# only watch. This lesson shows what that changes, and which assumptions put it right. The argument follows Erica
# Moodie's lecture *Propensity Scores and Covariate Balance*.
#
# ## Two outcomes for each person
#
# Imagine that each person has two **potential outcomes**: $Y(1)$, what would happen to them with the treatment, and
# $Y(0)$, what would happen without. The treatment's effect on that person is $Y(1) - Y(0)$. The mean of $Y(1)$ over
# everyone is an **average potential outcome**, and the average treatment effect is the difference of two of them:
#
# $$\text{ATE} = E[Y(1)] - E[Y(0)].$$
#
# Real data never hold both outcomes of one person. A simulation does, which makes it the best place to learn. In
# this one frail people do worse either way, and treatment adds exactly 2 for everyone.

# %%
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

import psformula as psf

rng = np.random.default_rng(1)
people = pd.DataFrame({"frailty": rng.normal(size=2000)})
people["y0"] = rng.normal(50 - 4 * people["frailty"], 3)
people["y1"] = people["y0"] + 2
print(people.head(3).round(1))

# %% [markdown]
# A study reveals `y1` for the treated and `y0` for the rest. The function below runs such a study, given each
# person's chance of treatment. First we toss a fair coin.


# %%
def observe(chance):
    treated = rng.binomial(1, chance, len(people))
    return people[["frailty"]].assign(treated=treated, y=np.where(treated, people["y1"], people["y0"]))


trial = observe(0.5)
print(trial.groupby("treated").mean().round(2))

# %% [markdown]
# The coin knows nothing of frailty, so both arms are random samples of the same people. The mean among the treated
# therefore estimates $E[Y(1)]$, the mean among the others estimates $E[Y(0)]$, and their difference is 2, give or
# take chance.
#
# ## When doctors decide
#
# Now let doctors treat the frail more often. `expit` is the logistic function, which turns log odds into a
# probability.

# %%
clinic = observe(expit(people["frailty"]))
print(clinic.groupby("treated").mean().round(2))

# %% [markdown]
# The treated now do *worse*, although the treatment helps every one of them. To see why, add and subtract what the
# treated would have had without treatment. With $Z = 1$ for the treated, the difference of means is the sum of two
# parts:
#
# $$E[Y(1) - Y(0) \mid Z = 1] \quad + \quad E[Y(0) \mid Z = 1] - E[Y(0) \mid Z = 0].$$
#
# The first part is the effect among the treated. The second is how the arms would have differed even if nobody had
# been treated. That part is **confounding**. It makes the naive estimate **biased**: wrong on average, by an amount
# that more data do not shrink. Since we hold every `y0`, we can compute it.

# %%
untreated_outcome = people["y0"].groupby(clinic["treated"]).mean()
confounding = untreated_outcome[1] - untreated_outcome[0]
print(f"effect 2 + confounding {confounding:.2f} = {2 + confounding:.2f}")

# %% [markdown]
# That is exactly the gap between the two means above. Confounding can hide an effect, exaggerate it or, as here,
# reverse it. The pattern is so common in medicine that it has a name, **confounding by indication**: treatments go
# to those who need them, and those who need them do worse.
#
# ## Comparing like with like
#
# Among people of equal frailty, the doctors' choice was a coin toss, though with a bent coin. So the study is a
# collection of small trials, one at each level of the covariates $X$. We can take the mean outcome within each, and
# then average over everyone:
#
# $$E[Y(z)] = E\big[\,E[Y \mid Z = z, X]\,\big].$$
#
# This is **standardisation**, also called g-computation. The inner mean comes from a regression of the outcome on
# the exposure and covariates, the **outcome model**. We fit it, predict everyone as if treated and again as if
# untreated, and average the differences.

# %%
model = smf.ols("y ~ treated * frailty", clinic).fit()
effects = model.predict(clinic.assign(treated=1)) - model.predict(clinic.assign(treated=0))
print(f"by hand: {effects.mean():.3f}")

# %% [markdown]
# The row called `regression` does just that. `ipw` takes the other road, from lesson 1: it leaves the outcome
# unmodelled, and weights people by the inverse of their chance of the treatment that they got.

# %%
result = psf.ate("treated ~ frailty", "y ~ treated", clinic, estimators=["regression", "ipw", "naive"])
print(result)
ax = result.overlap().plot()

# %% [markdown]
# The naive interval lies wholly below zero: it is precise, and wrong. The other two intervals **cover** the truth,
# which means that they contain it. The plot shows why adjustment was possible. The treated have higher scores on
# the whole, but nearly every score occurs in both arms.
#
# ## The five assumptions
#
# Adjustment turns an association into an effect only if all of these hold.
#
# | assumption | in words | can data check it? |
# |---|---|---|
# | **no unmeasured confounding** | among people with equal covariates, treatment is as good as random | no |
# | **positivity** | every kind of person could have had either treatment | partly, by overlap |
# | **no interference** | my treatment does not change your outcome, as a vaccine might | no |
# | **a well-defined exposure** | "treated" means one thing, whose outcome is $Y(1)$ | no |
# | **a correct model** | for the score or for the outcome, depending on the estimator | partly, by balance |
#
# The first fails quietly. Suppose that the doctors saw frailty, but our records hold only a noisy measure of it.

# %%
clinic["measured"] = rng.normal(clinic["frailty"])
noisy = psf.ate("treated ~ measured", "y ~ treated", clinic, estimators=["regression", "ipw", "naive"])
print(noisy.tidy()[["estimator", "estimate", "conf_low", "conf_high"]].round(2))
ax = noisy.balance(extra="frailty").plot()

# %% [markdown]
# The measured variable is balanced, the two adjusted rows agree, and both are far from 2. Frailty itself is still
# out of balance, which only a simulation lets us see. So agreement between estimators is no evidence against a
# hidden confounder. That argument has to come from knowing how treatment was decided.
#
# ## What to remember
#
# - An effect compares two potential outcomes of the same people. A naive difference compares different people.
# - Randomising makes the arms alike in everything. Adjusting makes them alike only in what we measured.
#
# ## Exercises
#
# 1. Make the doctors treat the fit more often. Which way does the naive row err?
# 2. Analyse the trial with and without adjustment. Is there any point in adjusting?
# 3. Treat everyone with frailty above 0, and nobody else. Which assumption fails, and what does `ate` say?
#
# ### Answers
#
# **1.** Upward. The treated would have done better anyway, so the confounding is positive, and the treatment looks
# more than twice as good as it is.


# %%
def compare(data):
    found = psf.ate("treated ~ frailty", "y ~ treated", data, estimators=["naive", "ipw"])
    print(found.tidy()[["estimator", "estimate", "std_error"]].round(2))


compare(observe(expit(-people["frailty"])))

# %% [markdown]
# **2.** Both rows are unbiased, but the adjusted one has a smaller standard error. Even a coin leaves one arm a
# little frailer than the other, and adjustment removes that chance difference.

# %%
compare(trial)

# %% [markdown]
# **3.** Positivity fails. No frail person goes untreated, so the data say nothing of how they would have fared.
# `ate` refuses, and names the term that separates the arms. A plain regression would have printed a number, by
# extending a straight line into a region with no data.

# %%
try:
    compare(observe((people["frailty"] > 0) * 1.0))
except psf.PsformulaError as error:
    print(error)
