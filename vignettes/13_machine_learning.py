# %% [markdown]
# # 13. Machine learning
#
# **What if we cannot write down either model?** A doubly robust estimator needs one of its two formulas to be
# right. With many covariates, thresholds and interactions, both may well be wrong. A **learner** is a method that
# finds the shape of a regression for itself. Most are built from **trees**, which split the rows again and again by
# yes-or-no questions and predict the mean of each group. A **random forest** averages many trees. **Boosting** adds
# small trees one at a time, each fitted to what the earlier ones missed.
#
# This lesson shows how to use learners without fooling ourselves, and when not to bother. It needs `pip install
# scikit-learn`.
#
# In our data, people who are high on both `x1` and `x2` are treated more often and also do better. So are those who
# are extreme on `x3`. The effect is 1.

# %%
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import psformula as psf

rng = np.random.default_rng(13)
x = rng.normal(size=(2000, 3))
both, extreme = (x[:, 0] > 0) & (x[:, 1] > 0), np.abs(x[:, 2]) > 1
z = rng.binomial(1, expit(-0.7 + both + 0.8 * extreme))
y = rng.normal(z + 2 * both + 1.5 * extreme)
data = pd.DataFrame(x, columns=["x1", "x2", "x3"]).assign(z=z, y=y)
formulas = ("z ~ x1 + x2 + x3", "y ~ z")


def show(result):
    print(result.tidy()[["estimator", "estimate", "conf_low", "conf_high"]].round(3))


show(psf.ate(*formulas, data, estimators=["aipw", "naive"]))

# %% [markdown]
# Straight lines cannot describe either pattern. AIPW removes only a quarter of the confounding, and its interval is
# far from 1.
#
# ## The trap: overfitting
#
# The obvious repair is to get the score from a forest. But a flexible learner partly memorises the rows that it is
# fitted to, which is called **overfitting**.

# %%
forest = RandomForestClassifier(50, random_state=0).fit(x, z)
print(pd.Series(forest.predict_proba(x)[:, 1]).groupby(z).agg(["min", "mean", "max"]).round(2))

# %% [markdown]
# The true scores lie between 0.33 and 0.75 for everyone. These put every treated person above a half, and every
# other below. The forest has looked up who was treated. Weighting by such scores gives nearly everyone the same
# weight, and so adjusts for almost nothing.
#
# ## Cross-fitting
#
# The cure is never to predict a row from a fit that saw it. Split the rows at random into **folds**. Predict each
# fold from learners fitted to the other folds, and put these **held-out** predictions into the AIPW equation of
# lesson 6. Each person contributes
#
# $$\phi = m_1 - m_0 + \frac{Z\,(Y - m_1)}{e} - \frac{(1 - Z)(Y - m_0)}{1 - e}.$$
#
# The estimate is the mean of $\phi$, and its standard error is the standard deviation of $\phi$ over $\sqrt n$.
# This is **cross-fitting**, and the whole recipe is known as **double machine learning** (Chernozhukov and others
# 2018).

# %%
settings = {"n_estimators": 40, "min_samples_leaf": 15, "random_state": 0}
for_score, for_outcome = RandomForestClassifier(**settings), RandomForestRegressor(**settings)
data["fold"] = fold = rng.integers(3, size=len(data))
e, m0, m1 = np.empty((3, len(data)))
for k in range(3):
    held, rest = fold == k, fold != k
    e[held] = for_score.fit(x[rest], z[rest]).predict_proba(x[held])[:, 1]
    for arm, m in ((0, m0), (1, m1)):
        m[held] = for_outcome.fit(x[rest & (z == arm)], y[rest & (z == arm)]).predict(x[held])
phi = m1 - m0 + z * (y - m1) / e - (1 - z) * (y - m0) / (1 - e)
print(f"by hand:  {phi.mean():.3f} (SE {phi.std() / np.sqrt(len(phi)):.3f})")

forests = psf.Learners(score=for_score, outcome=for_outcome, folds="fold")
row = psf.ate(*formulas, data, learners=forests, estimators="aipw").tidy().iloc[0]
print(f"one call: {row['estimate']:.3f} (SE {row['std_error']:.3f})")

# %% [markdown]
# We are back near 1. It may seem too good that the error ignores the uncertainty of the forests. The reason is that
# AIPW's bias is, roughly, the error in the score *times* the error in the outcome model. Two modest errors make a
# tiny product. `ipw` and `regression` have no such protection: one learner's error passes straight into the
# estimate. So psformula leaves them out when their model is learned, and says why.
#
# ## Without tuning
#
# Learners have settings, such as the 15 rows that we asked for in each leaf of a tree, and choosing them takes
# care. `learners="auto"` spares you that. It fits a few linear models and some boosting, and combines them by how
# well each predicts held-out rows. Such a combination is a **stack**. It also **calibrates** the scores, so that
# about 30% of those with a score of 0.3 are treated.

# %%
result = psf.ate(*formulas, data, learners="auto", seed=1, estimators=["aipw", "tmle"])
print(result)
ax = result.balance(extra="I(x1 > 0 & x2 > 0) + I(abs(x3) > 1)").plot()

# %% [markdown]
# Under the estimates stands each learner's **loss** on held-out rows: how badly it predicts. For the outcome that
# is the mean squared error. For the score it is the **log loss**, minus the mean logarithm of the probability given
# to the treatment that each person got. Compare `stack` with `parametric`, our straight lines. The outcome's loss
# has fallen from about 2 to just over 1, which is the variance of the pure noise. The score's loss has moved much
# less, as is usual, since most of who gets treated is chance.
#
# The plot shows that the learned weights have much reduced the imbalance in the two patterns, which we never named.
# Check balance and overlap for a learned score just as for any other.
#
# ## When learners do not help
#
# **When simple models already fit.** We return to the smokers of lesson 1.

# %%
nhefs = psf.datasets.nhefs()
smokers = ("qsmk ~ sex + race + age + smokeintensity + smokeyrs + wt71", "wt82_71 ~ qsmk")
learned = psf.ate(*smokers, nhefs, learners="auto", seed=1, estimators="aipw")
show(psf.ate(*smokers, nhefs, estimators="aipw"))
show(learned)
print(learned.losses().query("learner in ['stack', 'parametric']").round(3))

# %% [markdown]
# The losses are nearly equal, and so are the estimates. That is a useful check on the formulas, but the simple
# analysis is easier to explain and needs no seed.
#
# **When a confounder was not measured.** A learner can only use the columns that it is given. Nor does it know
# which of them came after the exposure, so the rules of lesson 9 still hold.
#
# **When overlap is poor.** A better learner then finds the lack of overlap more surely, and gives scores nearer to
# 0 and 1.
#
# **When there are few rows.** With a few hundred, a learner's errors are not modest, their product is not tiny, and
# the interval can miss. A formula written with knowledge of the subject then does better.
#
# ## What to remember
#
# - Never weight by a flexible model's predictions for its own rows. Cross-fit.
# - Use learners only inside a doubly robust estimator, and for both models if you can.
# - Set a seed, and compare the held-out losses with the parametric model's.
#
# ## Exercises
#
# 1. Pass the overfitted forest's scores as `scores=`. What does the table say?
# 2. How much does the estimate depend on the split into folds? What does `repeats` do about it?
# 3. Write formulas with the two true patterns. Do learners do any better than that?
#
# ### Answers
#
# **1.** It refuses, because some of the scores are exactly 0 or 1. Had they stopped short of that, the row would be
# marked, since the scores predict treatment better than they claim to.

# %%
try:
    overfitted = psf.ate(*formulas, data, scores=forest.fit(x, z).predict_proba(x)[:, 1], estimators="ipw")
    print(overfitted.tidy()[["estimate", "marked"]])
except psf.PsformulaError as error:
    print(error)

# %% [markdown]
# **2.** A little: the estimates differ by a fraction of their standard error. `repeats` averages several splits,
# and adds their disagreement to the error. Never try seeds until you like the answer.

# %%
for seed, repeats in ((1, 1), (2, 1), (3, 2)):
    few = psf.Learners(for_score, for_outcome, folds=2, repeats=repeats)
    show(psf.ate(*formulas, data, learners=few, seed=seed, estimators="aipw"))

# %% [markdown]
# **3.** No. The right formulas give a slightly narrower interval. Learners are for when you do not know them.

# %%
show(psf.ate("z ~ I(x1 > 0 & x2 > 0) + I(abs(x3) > 1)", "y ~ z", data, estimators="aipw"))
