# %% [markdown]
# # 7. Which effect
#
# **Why do the rows of one table differ?** Partly by chance. But when a treatment helps some people more than
# others, there is no single effect to find, only averages over one group or another. The quantity that a study sets
# out to estimate is its **estimand**. It has two parts: whom we average over, and on what scale we compare. This
# lesson takes them in turn.
#
# ## Whom we average over
#
# The group is called the **target population**. Four are in common use, and each answers a different practical
# question.
#
# | estimand | averages over | answers |
# |---|---|---|
# | ATE | everyone | should all be treated, or none? |
# | ATT | the treated | should we go on treating those whom we treat? |
# | ATC | the untreated, or controls | should we extend treatment to the rest? |
# | ATO | those who could well go either way | what should we do in the doubtful cases? |
#
# All four are weighted means of the individual effects. The weight $h(X)$ is called the **tilt**, because it tilts
# the whole population toward the target:
#
# $$\text{effect} = \frac{E[h(X)\,(Y(1) - Y(0))]}{E[h(X)]}.$$
#
# For the ATE the tilt is 1. A person with score $e$ is among the treated with probability $e$, so the tilt is $e$
# for the ATT, and $1 - e$ for the ATC. For the ATO it is $e(1 - e)$, which is largest at a score of one half (Li,
# Morgan and Zaslavsky 2018).
#
# In our data the severely ill benefit more, and they are the ones who tend to be treated. A variable that changes
# the size of the effect, as severity does here, is an **effect modifier**.

# %%
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

import psformula as psf

rng = np.random.default_rng(6)
severity = rng.uniform(-2, 2, 20_000)
score, effect = expit(severity - 0.8), 2 + severity
treated = rng.binomial(1, score)
data = pd.DataFrame({"severity": severity, "treated": treated, "y": rng.normal(effect * treated - severity)})


def tilts(e):
    return {"ATE": np.ones_like(e), "ATT": e, "ATC": 1 - e, "ATO": e * (1 - e)}


print({estimand: round(float(np.average(effect, weights=h)), 2) for estimand, h in tilts(score).items()})

# %% [markdown]
# Those are the true values. The treated gain about 2.7 and the untreated 1.6, so the choice matters far more than
# any standard error will.
#
# To estimate them, multiply the inverse probability weights by the tilt: $h / e$ for the treated and $h / (1 - e)$
# for the others. For the ATT that leaves each treated person with a weight of 1, and gives each control their odds
# of treatment. For the ATO, each person's weight is their chance of the *other* treatment.

# %%
e = smf.logit("treated ~ severity", data).fit(disp=False).predict()
formulas = ("treated ~ severity", "y ~ treated")
for estimand, h in tilts(e).items():
    by_hand = np.average(data["y"], weights=treated * h / e) - np.average(
        data["y"], weights=(1 - treated) * h / (1 - e)
    )
    row = psf.ate(*formulas, data, estimand=estimand, estimators="ipw").tidy().iloc[0]
    print(f"{estimand}: by hand {by_hand:.3f}, one call {row['estimate']:.3f} (SE {row['std_error']:.3f})")

# %% [markdown]
# Each estimate is close to its own truth. The estimands also ask different things of the data. The ATE needs both
# arms at every score. The ATT needs controls wherever there are treated people, but not the reverse. The ATO needs
# least, because its weights cannot exceed 1. Its price is a target population that is harder to name, so describe
# it with a table of its covariates.

# %%
print(psf.propensity(formulas[0], data, estimand="ATO").table1())

# %% [markdown]
# Before weighting, the treated are much sicker than the controls. After it, both arms have the same mean severity,
# which lies between the two. That is the kind of patient whom the ATO is about.
#
# Choose the estimand from the question, before you choose a method. Two estimators choose for you: as lesson 5
# showed, `ps_regression` and `g_estimation` settle on the ATO. The `estimand` column says so, and that is why two
# rows stand apart in this plot.

# %%
result = psf.ate(*formulas, data)
ax = result.plot()

# %% [markdown]
# ## On what scale we compare
#
# Take an outcome that either happens or does not. Its mean is a **risk**. Let $p_1$ be the risk if all were treated
# and $p_0$ the risk if none were: the two average potential outcomes, which `apo` estimates. There are three usual
# ways to compare them.
#
# $$p_1 - p_0, \qquad \frac{p_1}{p_0}, \qquad \frac{p_1 / (1 - p_1)}{p_0 / (1 - p_0)}$$
#
# They are the **risk difference**, the **risk ratio** and the **odds ratio**. We simulate an event whose odds the
# treatment triples, for every person.

# %%
data["event"] = rng.binomial(1, expit(np.log(3) * treated + 1.5 * severity - 1))
formulas = ("treated ~ severity", "event ~ treated + severity")
p0, p1 = psf.apo(*formulas, data, estimators="aipw").tidy()["estimate"]
print(f"risks {p1:.3f} and {p0:.3f}")
by_hand = {"difference": p1 - p0, "ratio": p1 / p0, "odds_ratio": p1 / (1 - p1) / (p0 / (1 - p0))}
for scale, value in by_hand.items():
    result = psf.ate(*formulas, data, scale=scale, estimators="aipw")
    print(f"{scale:11} by hand {value:.2f}, one call {result.tidy()['estimate'].item():.2f}")
print(f"the logistic model's own odds ratio: {np.exp(result.outcome_model.params['treated']):.2f}")

# %% [markdown]
# Treating everyone would add about 15 events for every 100 people, or nearly half as many again. The difference is
# usually the most useful for decisions, since it counts people.
#
# Now look at the last two lines. The logistic regression finds an odds ratio of about 3, as it should. That one is
# **conditional**: it compares people of the same severity. The odds ratio of the population's two risks is near 2.
# That one is **marginal**. Neither is biased. An odds ratio simply does not survive averaging over people with
# different risks, even in a trial, a property called **non-collapsibility**. psformula always reports marginal
# effects, so do not expect its odds ratios to match a regression coefficient.
#
# ## What to remember
#
# - When effects vary, the ATE, ATT, ATC and ATO are different numbers, and each can be estimated without bias. Two
#   studies of one treatment may disagree only because they averaged over different people.
# - Pick the target population from the decision at hand. A regulator who may withdraw a drug needs the ATT. A
#   ministry that may offer it to everyone needs the ATE.
# - If overlap is too poor for the estimand that you wanted, change the estimand openly. Dropping or capping extreme
#   weights changes it too, less visibly.
# - Report the two adjusted risks, and readers can work out any scale that they like. They are in the printed table,
#   and in the columns `apo_level` and `apo_reference` of `tidy()`.
# - Write the estimand in one sentence before you begin: the effect of what, compared with what, on which outcome,
#   among whom.
#
# ## Exercises
#
# 1. Make the effect constant. What happens to the four estimands?
# 2. Make the score `expit(4 * severity)`, so that overlap is poor. Which estimand keeps a narrow interval, and why?
# 3. Estimate the effect separately for severity below and above 0.
#
# ### Answers
#
# **1.** Every weighted mean of a constant is that constant, so they coincide, and only their precision differs.


# %%
def all_four(frame):
    for estimand in ("ATE", "ATT", "ATC", "ATO"):
        row = psf.ate("treated ~ severity", "y ~ treated", frame, estimand=estimand, estimators="ipw").tidy().iloc[0]
        print(f"{estimand}: {row['estimate']:.2f} (SE {row['std_error']:.2f}){' marked' if row['marked'] else ''}")


all_four(data.assign(y=rng.normal(2 * treated - severity)))

# %% [markdown]
# **2.** The ATO. The others need the rare mild case who was treated, or the rare severe case who was not, to stand
# for thousands. Their rows are marked as untrustworthy.

# %%
decided = rng.binomial(1, expit(4 * severity))
all_four(data.assign(treated=decided, y=rng.normal(2 * decided - severity)))

# %% [markdown]
# **3.** `by` takes an expression. The true effects are 1 and 3.

# %%
halves = psf.ate("treated ~ severity", "y ~ treated", data, by="I(severity > 0)", estimators="aipw")
print(halves.tidy()[["I(severity > 0)", "estimate", "conf_low", "conf_high"]].round(2))
