# %% [markdown]
# # 3. The score and balance
#
# **Why is one number enough to adjust for many covariates, and how do we know that we have the right number?** We
# start with the most direct way to compare like with like, watch it break, and let the propensity score mend it.
#
# ## Exact stratification
#
# A **stratum** is a group of people who are alike in some respect. If everyone in it has exactly the same
# covariates, the difference between its treated and untreated members is free of confounding by them. **Exact
# stratification** averages those differences, counting each stratum $k$ by its share of the $n$ people:
#
# $$\widehat{\text{ATE}} = \sum_k \frac{n_k}{n}\,(\bar Y_{1k} - \bar Y_{0k}).$$
#
# Here $\bar Y_{1k}$ and $\bar Y_{0k}$ are the mean outcomes of the two arms in stratum $k$. Sex and race divide the
# NHEFS smokers into four strata.

# %%
import numpy as np
import pandas as pd
from scipy.special import expit

import psformula as psf

nhefs = psf.datasets.nhefs()
means = nhefs.pivot_table("wt82_71", ["sex", "race"], "qsmk")
shares = nhefs.groupby(["sex", "race"]).size() / len(nhefs)
print(f"by hand:  {((means[1] - means[0]) * shares).sum():.3f}")
exact = psf.ate("qsmk ~ sex + race", "wt82_71 ~ qsmk", nhefs, estimators="exact")
print(f"one call: {exact.tidy()['estimate'].item():.3f}")

# %% [markdown]
# No model was needed. But two covariates are not enough, and each further one multiplies the number of strata. A
# stratum is useful only if it holds someone from each arm. Let us count the people who are in such strata.

# %%
columns = ["sex", "race", "education", "exercise", "active", "age", "smokeintensity"]
for count in range(2, len(columns) + 1):
    strata = nhefs.groupby(columns[:count])["qsmk"]
    usable = (strata.transform("nunique") == 2).mean()
    print(f"up to {columns[count - 1]:15}{strata.ngroups:5} strata; {usable:4.0%} of people can be compared")

# %% [markdown]
# With seven covariates nearly everyone is alone in a stratum. This is the **curse of dimensionality**: in many
# dimensions, nobody has an exact twin. More data help little, since ten yes-or-no covariates already make 1,024
# strata, and twenty make a million. We could coarsen age into decades, but then the people in a stratum would no
# longer be quite alike. What we want is a way to merge strata that costs nothing in bias.
#
# ## Balancing scores
#
# We do not need twins. It is enough that, within each stratum, the treated and the untreated have the same *mix* of
# covariates. A function $b(X)$ whose strata achieve that is a **balancing score**:
#
# $$X \text{ is independent of } Z \text{, given } b(X).$$
#
# Rosenbaum and Rubin (1983) proved that the propensity score $e(X)$ is one. The reason is short. Take all the
# people whose score is 0.3. They may differ in every way, but each had the same 30% chance of treatment, so the
# treated among them are a random sample of them. The score is also the coarsest balancing score: merge people with
# different scores, and the balance is lost.
#
# Here is a check. Old age and smoking each raise the chance of treatment by the same amount, so old non-smokers and
# young smokers share a score of 0.5.

# %%
rng = np.random.default_rng(3)
toy = pd.DataFrame(rng.binomial(1, 0.5, (40_000, 2)), columns=["old", "smoker"])
toy["score"] = 0.2 + 0.3 * toy["old"] + 0.3 * toy["smoker"]
toy["treated"] = rng.binomial(1, toy["score"])
print(toy.groupby("treated")[["old", "smoker"]].mean().round(2))
print(toy[toy["score"] == 0.5].groupby("treated")[["old", "smoker"]].mean().round(2))

# %% [markdown]
# Overall, 65% of the treated are old, against 35% of the others. At a score of 0.5, half of each arm is. The
# individuals differ, but the groups are alike.
#
# ## Judge a model by its balance
#
# In practice the score is estimated, and the model may be wrong. The theorem gives us a test: a right score
# balances the covariates. We use the standardised mean difference,
#
# $$\text{SMD} = \frac{\bar x_1 - \bar x_0}{\sqrt{(s_1^2 + s_0^2) / 2}},$$
#
# where the means are weighted, and the two arms' variances $s^2$ are those before weighting. Unlike a p-value, it
# does not depend on the size of the sample. How well the model *predicts* treatment is beside the point: in a trial
# it predicts nothing, and all is well.
#
# In the next cohort, the young and the old are treated more often than the middle-aged. The effect is 1.

# %%
age, smoker = rng.uniform(20, 80, 3000), rng.binomial(1, 0.3, 3000)
curve = ((age - 50) / 20) ** 2
treated = rng.binomial(1, expit(-1.5 + 1.2 * curve + 0.8 * smoker))
y = rng.normal(treated + 2 * curve + smoker)
cohort = pd.DataFrame({"age": age, "smoker": smoker, "treated": treated, "y": y})

first = psf.propensity("treated ~ age + smoker", cohort)
print(first.balance(extra="I((age - 50)^2)"))

# %% [markdown]
# After weighting, the SMDs of `age` and `smoker` are near 0. That is weak comfort, since a logistic model nearly
# always balances the means of its own terms. Two other columns look beyond means. The **variance ratio** divides
# one arm's variance by the other's, and should be near 1. The **Kolmogorov-Smirnov distance** (KS) is the largest
# gap between the arms' cumulative distributions, and should be near 0. Both show that the treated are more spread
# out in age. So does the squared distance from 50, which we asked for as an extra term.
#
# A straight line in age cannot describe who is treated. We let it bend, with a **spline**: a smooth curve made of
# pieces, here with three coefficients.

# %%
second = psf.propensity("treated ~ ns(age, 3) + smoker", cohort)
ax = second.balance(extra="I((age - 50)^2)").plot()

# %% [markdown]
# Now every filled point is inside the band, and we may look at the outcome. Trying models in this way is not
# fishing, because no estimate of the effect has guided us.

# %%
for name, design in {"straight": first, "spline": second}.items():
    row = psf.ate(design, "y ~ treated", estimators="ipw").tidy().iloc[0]
    print(f"{name:9}{row['estimate']:.2f} ({row['conf_low']:.2f} to {row['conf_high']:.2f})")

# %% [markdown]
# The first model doubles the effect, with a narrow interval that gives no hint of trouble. The second finds it. So
# work in a loop: fit the score, check the balance of the covariates and of their squares and products, add a term
# for whatever is out of balance, and fit again. Give most care to the covariates that you expect to matter most for
# the outcome, since their imbalance does the most harm.
#
# ## What weighting costs
#
# Uneven weights waste information, since a few people then carry the mean. The **effective sample size** (ESS) is
# the number of equally weighted people who would give the same precision: $(\sum w)^2 / \sum w^2$.

# %%
print(second.overlap())

# %% [markdown]
# Compare each arm's rows with its ESS. Here we keep most of what we had. When the ESS is a small part of an arm,
# overlap is poor, and psformula marks with `!` the estimates that cannot then be trusted.
#
# ## What to remember
#
# - People with the same propensity score have the same mix of covariates in both arms, however many covariates
#   there are.
# - A good model for the score is one that balances, and we can find it without seeing the outcome.
#
# ## Exercises
#
# 1. Repair the first model with `I(age^2)`, and then with `cut(age, 3)`, which makes three age groups. Which does
#    better?
# 2. Compute the treated arm's ESS by hand, from `second.weights()`.
# 3. Suppose that a rural clinic never gives the treatment. What happens if `clinic` joins the model, and what can
#    still be estimated?
#
# ### Answers
#
# **1.** The square is the true model. Groups leave the differences in age *within* each group, and so some bias.

# %%
for terms in ("age + I(age^2)", "cut(age, 3)"):
    found = psf.ate(f"treated ~ {terms} + smoker", "y ~ treated", cohort, estimators="ipw")
    print(f"{terms:15}{found.tidy()['estimate'].item():.2f}")

# %% [markdown]
# **2.** It agrees with the table above.

# %%
weights = second.weights()[cohort["treated"] == 1]
print(round(weights.sum() ** 2 / (weights**2).sum(), 1))

# %% [markdown]
# **3.** Positivity fails for rural patients, so there is no ATE, and the call is refused. But every treated person
# still has untreated counterparts in the city. We can estimate the **average effect on the treated**, or ATT, which
# the next lesson uses.

# %%
cohort["clinic"] = np.where((cohort.index < 150) & (cohort["treated"] == 0), "rural", "city")
formulas = ("treated ~ ns(age, 3) + smoker + clinic", "y ~ treated")
try:
    psf.ate(*formulas, cohort)
except psf.PsformulaError as error:
    print(error)
print(psf.ate(*formulas, cohort, estimand="ATT", estimators="ipw").tidy()[["estimand", "estimate"]].round(2))
