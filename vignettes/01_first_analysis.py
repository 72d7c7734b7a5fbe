# %% [markdown]
# # 1. A first analysis
#
# **Does quitting smoking make people gain weight?** This lesson answers that from start to finish. It assumes that
# you know linear and logistic regression, and nothing of causal inference. The later lessons go back over each
# step.
#
# A US survey called NHEFS weighed 1,566 smokers in the early 1970s, and again in 1982. Some had quit in between.
# Hernán and Robins (2020) use these data throughout their textbook, so we can check ourselves against it.

# %%
import numpy as np
import statsmodels.formula.api as smf

import psformula as psf

nhefs = psf.datasets.nhefs()
print(nhefs.groupby("qsmk")[["wt82_71", "age", "wt71", "smokeintensity"]].mean().round(1))

# %% [markdown]
# Every question of cause and effect has three kinds of variable.
#
# - The **exposure**, or treatment, is the cause that we ask about. Here it is `qsmk`, which is 1 for those who
#   quit. The people who share one value of it are an **arm**, as in a trial.
# - The **outcome** is what it may change: `wt82_71`, the kilograms gained.
# - **Covariates** describe people *before* the exposure: their age, weight and cigarettes a day in 1971.
#
# Quitters gained 4.5 kg and the others 2.0. That gap of 2.5 kg is the **naive** estimate, and it need not be the
# effect of quitting. Quitters were about three years older, and older people gain less whether they smoke or not. A
# covariate that influences both the exposure and the outcome, as age does here, is a **confounder**. To **adjust**
# for confounders is to compare people who are alike in them.
#
# Only variables that were settled before the exposure may be covariates. Appetite in 1980 is not one. Quitting may
# have raised it, and comparing people of equal appetite would then hide part of the very effect that we want.
#
# ## The propensity score
#
# The **propensity score** is each smoker's probability of quitting, given what we knew of them in 1971. With $Z$
# for the exposure and $X$ for the covariates, it is
#
# $$e(X) = \Pr(Z = 1 \mid X).$$
#
# We estimate it by an ordinary logistic regression, with the textbook's terms.

# %%
covariates = (
    "sex + race + age + I(age**2) + C(education) + smokeintensity + I(smokeintensity**2)"
    " + smokeyrs + I(smokeyrs**2) + C(exercise) + C(active) + wt71 + I(wt71**2)"
)
score = smf.logit(f"qsmk ~ {covariates}", nhefs).fit(disp=False).predict()
print(f"scores run from {score.min():.2f} to {score.max():.2f}")

# %% [markdown]
# Think of ten smokers who all have a score of 0.1. About one of them quits. To learn what all ten would have gained
# had they quit, we let that one count ten times: a **weight** of 1/0.1. The nine who went on smoking stand for all
# ten too, so each counts 1/0.9 times. Weighting quitters by $1/e$, and the others by $1/(1 - e)$, thus makes each
# arm resemble the whole cohort. This is **inverse probability weighting**, or IPW.

# %%
quit = nhefs["qsmk"] == 1
weight = np.where(quit, 1 / score, 1 / (1 - score))
for column in ("age", "wt82_71"):
    quitters, others = (np.average(nhefs[column][arm], weights=weight[arm]) for arm in (quit, ~quit))
    print(f"{column:8} quitters {quitters:.2f}, others {others:.2f}, difference {quitters - others:.2f}")

# %% [markdown]
# The gap in age has all but gone, and the gap in weight gain has grown to 3.44 kg. That estimates the **average
# treatment effect** (ATE): the mean gain if everyone had quit, less the mean gain if nobody had.
#
# ## Check the design
#
# psformula takes the same formula. `propensity` fits the score without seeing the outcome, so that we can check and
# repair it with no temptation to steer the answer. A fitted score with its rows is called a **design**.

# %%
design = psf.propensity(f"qsmk ~ {covariates}", nhefs)
ax = design.overlap().plot()

# %% [markdown]
# The first check is **overlap**: does each kind of person turn up in both arms? The plot shows the scores of one
# arm above the axis and of the other below. They cover much the same range, so every smoker has counterparts.
#
# The second is **balance**: are the weighted arms alike? For each covariate we take the difference between the
# arms' means, in standard deviations. This **standardised mean difference** (SMD) is usually thought small under
# 0.1, which the grey band marks. Several open points, from before weighting, lie outside it. All filled points lie
# inside.

# %%
ax = design.balance().plot()

# %% [markdown]
# ## The effect
#
# A second formula names the outcome.

# %%
result = psf.ate(design, "wt82_71 ~ qsmk")
print(result)
ax = result.plot()

# %% [markdown]
# Each row is an **estimator**: one recipe for computing the effect. Find `ipw`. Its 3.441 is the number that we
# computed by hand. Beside it stand its standard error (SE), a 95% confidence interval and a p-value. `estimand`
# says which effect the row estimates, and `inference` names the method behind its error. Lessons 4 to 7 explain the
# other rows and labels.
#
# The rows are grouped by the model that they need to be right: the score's, a regression of the outcome on the
# covariates, or just one of those two. All the adjusted rows give 3.2 to 3.5 kg, so the answer does not hang on the
# method. The one to report is marked *primary*. It is fixed in advance, so that nobody picks a row for its p-value.
# We would write: "Quitting raised weight gain by 3.4 kg (95% CI 2.4 to 4.3)." The textbook also finds 3.4 kg by
# weighting.
#
# ## What if a confounder is missing?
#
# No table can show that we measured every confounder. The **E-value** (VanderWeele and Ding 2017) says how strong a
# missing one would have to be to explain the effect away.

# %%
print(result.evalue().query("estimator == 'aipw'")[["estimator", "evalue", "evalue_limit"]].round(2))

# %% [markdown]
# It would have to be about 2.3 times as common among quitters, and also make a large gain 2.3 times as likely,
# beyond all that we adjusted for. The second number is the strength that would bring the interval down to zero.
#
# One call writes all of this, with a paragraph on the methods, to a page that opens in a browser.

# %%
print(result.report("quitting.html").name)

# %% [markdown]
# ## What to remember
#
# - Covariates come before the exposure. The propensity score is the probability of exposure, given them.
# - Check overlap and balance first, and look at the outcome afterwards.
# - Report the primary row, and use the others to see how much the method matters.
#
# ## Exercises
#
# 1. Use `death` (by 1992) as the outcome, with `scale="ratio"` for a ratio of risks. Why does the naive row suggest
#    that quitting kills?
# 2. Add `by="sex"`. Does the effect on weight differ between men and women?
# 3. Adjust for sex and race alone. Which check would have warned you?
#
# ### Answers
#
# **1.** Quitters were older, and age is the main cause of death. The naive ratio is 1.3. After adjustment it is
# about 1.

# %%
deaths = psf.ate(design, "death ~ qsmk", scale="ratio", estimators=["naive", "aipw"])
print(deaths.tidy()[["estimator", "estimate", "conf_low", "conf_high"]].round(2))

# %% [markdown]
# **2.** The two estimates are close, and the test of their difference has a large p-value. Compare subgroups by
# that test, never by whether each is significant alone.

# %%
by_sex = psf.ate(f"qsmk ~ {covariates}", "wt82_71 ~ qsmk", nhefs, by="sex", estimators="aipw")
print(by_sex.tidy()[["sex", "estimate", "std_error"]].round(2))
print(by_sex.heterogeneity().round(2))

# %% [markdown]
# **3.** The estimate falls back to about the naive one. The model's own terms are balanced, so look at the
# covariates that it left out, by naming them in `extra`. Age still has an SMD near 0.3.

# %%
short = psf.ate("qsmk ~ sex + race", "wt82_71 ~ qsmk", nhefs, estimators="ipw")
print(short.tidy()["estimate"].round(2).item())
print(short.balance(extra="age"))
