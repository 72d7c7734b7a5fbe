# %% [markdown]
# # 14. Exposures over time
#
# **What if treatment is decided again at every visit?** A doctor measures blood pressure, prescribes or not, and
# does the same a year later. The second reading has been changed by the first prescription, and it drives the
# second. This loop is **treatment-confounder feedback**, and no single regression can adjust for it.
#
# Our data have two visits. `l1` and `l2` are the readings, `a1` and `a2` the treatments, and `y` is the outcome at
# the end. They are in **wide** form, with one row for each person.

# %%
import numpy as np
import statsmodels.formula.api as smf

import psformula as psf

data = psf.datasets.two_visits(5000, seed=1)
print(data.head(3).round(2))

# %% [markdown]
# They were simulated in this order. A high `l1` makes `a1` more likely. Then `a1` lowers `l2` by 1. A high `l2`
# makes `a2` more likely. Last, each treatment lowers `y` by 0.5 directly, and each unit of either reading raises it
# by 1.
#
# A **history** is a treatment for each visit, such as (1, 1) for always and (0, 0) for never. Each history has its
# own potential outcome, and we want
#
# $$E[Y(1, 1)] - E[Y(0, 0)].$$
#
# The two direct effects give $-1$. The first treatment also works by lowering `l2`, which gives another $-1$. So
# the truth is $-2$.
#
# ## Why regression fails
#
# We must either adjust for `l2` or not. Let us try both.

# %%
for terms in ("l1", "l1 + l2"):
    fit = smf.ols(f"y ~ a1 + a2 + {terms}", data).fit()
    print(f"adjusting for {terms:8} {fit.params['a1'] + fit.params['a2']:.2f}")

# %% [markdown]
# Both are wrong. For the second treatment `l2` is a confounder, so leaving it out biases that treatment's effect.
# For the first treatment `l2` is a mediator, so putting it in hides part of that one's effect. Lesson 9's rule,
# that covariates come before the exposure, gives no answer when there are two exposures and a covariate between
# them.
#
# ## Weighting at each visit
#
# The way out is to adjust for `l2` without holding it fixed. Weighting does that. Each visit has its own propensity
# score: the chance of treatment then, given everything before it. A person's weight is one over their chance of the
# whole history that they had:
#
# $$w = \frac{1}{\Pr(A_1 \mid L_1)} \times \frac{1}{\Pr(A_2 \mid L_1, A_1, L_2)}.$$
#
# In the weighted data, each treatment is unrelated to its past, as if a coin had been tossed at every visit. Yet
# `a1` still lowers `l2`, so its whole effect is kept. This needs the assumptions of lesson 2 at *every* visit: no
# unmeasured confounder of that decision, and a chance of either treatment for everyone.

# %%
scores = ["a1 ~ l1", "a2 ~ a1 + l1 + l2"]
weight = 1
for formula, treated in zip(scores, (data["a1"], data["a2"]), strict=True):
    e = smf.logit(formula, data).fit(disp=False).predict()
    weight = weight / np.where(treated, e, 1 - e)
marginal = smf.wls("y ~ a1 * a2", data, weights=weight).fit()
print(f"by hand: {marginal.params[['a1', 'a2', 'a1:a2']].sum():.3f}")

# %% [markdown]
# That is close to $-2$. The weighted regression has no covariates, and describes the average potential outcome of
# each history. It is a marginal structural model, as in lesson 8 (Robins, Hernán and Brumback 2000).
#
# ## Regression, one visit at a time
#
# Outcome models can do the job too, if we work backward. Regress `y` on everything, and predict it with both
# treatments set to the history. That deals with the second treatment, for which `l2` is a proper confounder. Then
# take those predictions as a new outcome, and regress them on what was known at the first visit. This step leaves
# `l2` out, and so lets `a1` act through it. Predict again, and average:
#
# $$E[Y(a_1, a_2)] = E\Big[\,E\big[\,E[Y \mid L_1, a_1, L_2, a_2] \;\big|\; L_1, a_1\big]\Big].$$
#
# These are **iterated conditional expectations**.


# %%
def mean_under(a1, a2):
    second = smf.ols("y ~ a2 * (a1 + l1 + l2)", data).fit().predict(data.assign(a1=a1, a2=a2))
    return smf.ols("q ~ a1 * l1", data.assign(q=second)).fit().predict(data.assign(a1=a1)).mean()


print(f"by hand: {mean_under(1, 1) - mean_under(0, 0):.3f}")

# %% [markdown]
# ## One call
#
# Give `ate` the list of propensity formulas, in the order of time.

# %%
result = psf.ate(scores, "y ~ a1 * a2", data)
print(result)
ax = result.plot()

# %% [markdown]
# The small table counts the people who were never and always treated. `ipw` and `regression` are our two numbers,
# now with errors that allow for every fitted model. `naive` simply compares those two groups, and finds far less
# benefit, since the sicker people were treated. The primary row, `tmle`, uses the weights to correct each of the
# iterated regressions. It is right if either the scores or the regressions are.
#
# ## Check each visit
#
# Balance now has a part for each visit, and includes the earlier treatments.

# %%
ax = result.balance().plot()
print(result.histories().round())

# %% [markdown]
# All the filled points lie near zero. The table follows each history from visit to visit. Fewer people have kept to
# it each time, and their effective number, `ess`, falls faster still, because the weights multiply. With ten
# visits, few may be left who were always treated, and one of them may outweigh the rest. psformula marks the
# weighting rows when that happens.
#
# Two things help. The weights are stabilised by default: each is multiplied by the chance of that history with the
# readings ignored. And a smaller marginal model lets similar histories share their people. With `"y ~ I(a1 + a2)"`,
# only the number of treated visits matters. That is an assumption, as the second exercise shows.
#
# ## What to remember
#
# - When earlier treatment changes what later treatment is based on, adjusting for that covariate is wrong, and so
#   is ignoring it.
# - Write one propensity formula for each visit, with only what was known by then.
# - Keep later covariates out of the outcome formula. The weights take care of them.
# - Count the people who follow each history that you ask about.
# - If people drop out between visits, give `censoring=`, as in lesson 12. Each visit then gets a model for staying.
#
# ## Exercises
#
# 1. Which matters more, the first treatment or the second?
# 2. Use the marginal model `"y ~ I(a1 + a2)"` to compare (1, 0) with (0, 1). What goes wrong?
# 3. Add `l2` to the outcome formula. What does `ate` say?
#
# ### Answers
#
# **1.** The first. Alone it lowers `y` by about 1.5, since it also acts through `l2`. The second alone lowers it by
# about 0.5.

# %%
each = psf.ate(scores, "y ~ a1 * a2", data, at=[(0, 0), (1, 0), (0, 1)], estimators="tmle")
print(each.tidy()[["contrast", "estimate", "conf_low", "conf_high"]].round(2))

# %% [markdown]
# **2.** That model gives both histories the same mean, so `ipw` finds a difference of exactly zero, whatever the
# data say. `tmle` does not use the model's shape, and finds the true difference of $-1$.

# %%
timing = psf.ate(scores, "y ~ I(a1 + a2)", data, at=[(0, 1), (1, 0)], estimators=["ipw", "tmle"])
print(timing.tidy()[["estimator", "estimate"]].round(2))

# %% [markdown]
# **3.** It refuses, and gives the reason that we met at the start.

# %%
try:
    psf.ate(scores, "y ~ a1 * a2 + l2", data)
except psf.PsformulaError as error:
    print(error)
