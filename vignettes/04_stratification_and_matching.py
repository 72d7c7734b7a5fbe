# %% [markdown]
# # 4. Stratification and matching
#
# **How close must the scores of compared people be?** People with the same propensity score can be compared
# directly. Hardly any two have exactly the same, so we settle for nearly the same: in strata of the score, or in
# matched pairs. Whatever difference remains within them still confounds.
#
# ## Strata of the score
#
# Sort people by their score, cut them into groups of equal size, and average the groups' differences as in lesson
# 3. Five groups, or **quintiles**, are the tradition (Rosenbaum and Rubin 1984). We try them on data simulated
# after Kang and Schafer (2007), where the effect is 10.

# %%
import numpy as np
import pandas as pd

import psformula as psf

data = psf.datasets.kang_schafer(2000, seed=1)
design = psf.propensity("z ~ u1 + u2 + u3 + u4", data)
means = data.pivot_table("y", pd.qcut(design.scores, 5, labels=False), "z")
print(f"by hand: {(means[1] - means[0]).mean():.2f}")

strata = {"quintiles": psf.Stratification(5), "default": psf.Stratification()}
print(psf.ate(design, "y ~ z", estimators=strata).tidy()[["estimator", "estimate", "std_error"]].round(2))

# %% [markdown]
# One data set cannot tell bias from bad luck. `simulate` repeats the analysis on many. Its `bias` is the mean
# estimate less the truth, `sd` is the spread of the estimates, and **coverage** is the share of 95% intervals that
# contain the truth, which should be 0.95.

# %%
analysis = {"propensity": "z ~ u1 + u2 + u3 + u4", "outcome": "y ~ z", "estimators": strata}
study = psf.simulate(psf.datasets.kang_schafer, analysis, truth=10, n=[1000, 8000], replicates=50, seed=1)
print(study[["n", "estimator", "bias", "sd", "coverage"]].round(2))

# %% [markdown]
# The naive estimate here is off by 20, so quintiles remove about nine tenths of the bias. The last tenth stays as
# the sample grows, while the interval shrinks around the wrong value, and coverage collapses. The default uses
# about $\sqrt n$ strata, so its bias fades.
#
# ## Matching
#
# **Matching** makes the strata as small as can be. For each treated person $i$ it finds the untreated person
# $m(i)$, or **control**, with the nearest score, whose outcome stands in for the one that we cannot see. Averaging
# over the $n_1$ treated gives the average effect on the treated:
#
# $$\widehat{\text{ATT}} = \frac{1}{n_1} \sum_{i \text{ treated}} (Y_i - Y_{m(i)}).$$
#
# **Kernel matching** uses all nearby controls in place of the single nearest, with a weight that falls as their
# distance grows. The function that gives the weight is the kernel, and its reach is the **bandwidth**. We compute
# both from a table of all distances, with a bell-shaped kernel.

# %%
score, y, treated = design.scores.to_numpy(), data["y"].to_numpy(), data["z"].to_numpy() == 1
distance = np.abs(score[treated, None] - score[~treated])
nearest = y[~treated][distance.argmin(axis=1)]
closeness = np.exp(-0.5 * (distance / (0.05 * score.std(ddof=1))) ** 2)
smoothed = closeness @ y[~treated] / closeness.sum(axis=1)
print(f"by hand: nearest {(y[treated] - nearest).mean():.2f}, kernel {(y[treated] - smoothed).mean():.2f}")

matchers = {"nearest": "matching", "kernel": psf.Matching(kernel="gaussian", bandwidth=0.05)}
found = psf.ate("z ~ u1 + u2 + u3 + u4", "y ~ z", data, estimand="ATT", estimators=matchers, draws=200, seed=1)
print(found.tidy()[["estimator", "estimate", "std_error", "inference"]].round(2))

# %% [markdown]
# The kernel averages more controls, so its error is smaller. That error comes from the **bootstrap**, which repeats
# the whole analysis on samples drawn from our own rows. The bootstrap is not valid for single nearest matches,
# which get the formula of Abadie and Imbens (2016).
#
# Three more choices trade bias against variance in the same way.
#
# - `neighbors=4` takes four controls for each treated person: steadier, but less close.
# - `replace=False` uses each control at most once. The default, **with replacement**, lets a good control serve
#   many.
# - A **caliper** is the greatest distance allowed. A treated person with no control inside it is dropped.
#
# ## Matching against an experiment
#
# LaLonde (1986) had a randomised trial of job training, and so knew its effect on earnings. He replaced its
# controls with people from a survey, and asked whether adjustment could find that effect again. These data need
# `pip install causaldata`.

# %%
experiment = psf.ate("treat ~ 1", "re78 ~ treat", psf.datasets.lalonde("experiment"), estimators="naive")
print(experiment.tidy()[["estimate", "conf_low", "conf_high"]].round())

# %% [markdown]
# Training raised earnings by about 1,800 dollars. The 15,992 survey controls are mostly older and far better off
# than the 185 trainees, so we ask only for the ATT. We match without replacement on the score's log odds, or
# **logit**, with the customary caliper of 0.2 standard deviations. The terms follow Dehejia and Wahba (1999).

# %%
survey = psf.datasets.lalonde("cps")
design = psf.propensity(
    "treat ~ poly(age, 3) + poly(educ, 2) + black + hisp + marr + nodegree"
    " + re74 + re75 + I(re74 == 0) + I(re75 == 0) + educ:re74",
    survey,
    estimand="ATT",
)
matched = design.match(replace=False, distance="logit", caliper=0.2)
print(matched)
ax = matched.balance().plot()

# %% [markdown]
# Differences of several standard deviations have shrunk to under 0.2. A note names the largest, in `nodegree`; with
# so few pairs, differences of that size also arise by chance. Now read the warning: 26 trainees found no control
# and were dropped. Who are they?

# %%
trainees = survey[survey["treat"] == 1].assign(kept=matched.weights > 0, score=design.scores)
print(trainees.groupby("kept")[["score", "age", "re74", "re75"]].mean().round(2))

# %% [markdown]
# They are the most typical trainees, with high scores and almost no earlier earnings. Our estimate will be about
# the other 159, and the table says so by the label `ATT (restricted)`. To estimate from the very match that we
# checked, we pass it to `ate` as the design.

# %%
result = psf.ate(matched, "re78 ~ treat")
print(result)
ax = result.plot()
line = ax.axvline(experiment.tidy()["estimate"].item(), color="black", linestyle=":")

# %% [markdown]
# Unadjusted, the trainees earned 8,500 dollars *less* than the controls, which is wrong by 10,000. Matching removes
# nine tenths of that. Its interval contains the experiment's estimate (dotted). It is also wide, and it contains
# zero. An analyst with only these data could rule out a large harm, but could not have concluded that training
# works.
#
# The second line, `matching_adjusted`, also regresses earnings on the score among the matched. That removes the bias of
# any imbalance that the pairs still have, so it is the one to report. Here the caliper left little to remove.
#
# ## Better matches
#
# So far the trainees have chosen one at a time, and an early choice can take the control that a later trainee
# needed. Three other methods look at everyone at once.
#
# - **Optimal matching** picks the pairs whose total distance is least (Rosenbaum 1989).
# - **Full matching** drops nobody. It forms small sets, each of one trainee with several controls or of one control
#   with several trainees, again at the least total (Rosenbaum 1991). Weights then make the arms count equally in
#   each set.
# - **Coarsened exact matching** needs no score. It cuts each covariate into a few bins, and compares those who
#   share every bin (Iacus, King and Porro 2012).

# %%
bins = {"age": [20, 25, 35], "educ": [9, 12], "re74": [1, 5000], "re75": [1, 5000]}
samples = {
    "one at a time": design.match(replace=False, distance="logit"),
    "optimal": design.match(method="optimal", distance="logit"),
    "full": design.match(method="full", distance="logit"),
    "coarsened": design.match(psf.Exact(bins=bins)),
}
for name, sample in samples.items():
    balance = sample.balance().tidy().query("estimator != 'unadjusted'")["smd"].abs().max()
    row = psf.ate(sample, "re78 ~ treat").tidy().iloc[0]
    kept = sample.data["treat"].sum()
    print(f"{name:14}{kept} trainees, largest SMD {balance:.2f}, {row['estimate']:5.0f} (SE {row['std_error']:.0f})")

# %% [markdown]
# Optimal matching barely differs from taking turns, as is usual: it changes who is paired with whom, more than
# which controls are used. Full matching keeps every trainee and balances best. Coarsening loses 22 trainees, whose
# bins hold no control. We print the estimates only to compare the methods. In a real study, choose the match by its
# balance and by whom it keeps, and estimate once. Covariates in the outcome formula then adjust, by regression, for
# the imbalance that is left.

# %%
print(psf.ate(samples["full"], "re78 ~ treat + age + educ + re74 + re75").tidy()[["estimate", "std_error"]].round())

# %% [markdown]
# ## Hidden bias
#
# Two matched people may still differ in something that we did not measure. Suppose that it gives one of them
# $\Gamma$ times the other's odds of treatment. **Rosenbaum's bounds** give the largest p-value that the pairs could
# then yield (Rosenbaum 2002). We ask this of the smokers in lesson 1.

# %%
smokers = psf.propensity("qsmk ~ sex + race + age + smokeintensity + smokeyrs + wt71", psf.datasets.nhefs())
print(psf.ate(smokers.match(method="optimal"), "wt82_71 ~ qsmk").rosenbaum([1, 1.25, 1.5, 2]).round(4))

# %% [markdown]
# With no hidden bias, $\Gamma = 1$, the evidence that quitting adds weight is overwhelming. It would survive a
# confounder that raised the odds of quitting by a half, but not one that doubled them.
#
# ## What to remember
#
# - Coarse strata and distant matches leave bias. Fine strata and close matches cost precision.
# - Dropping unmatched people changes whom the estimate is about. Count them, describe them, and say so.
# - Check the balance of the same match that you then analyse.
#
# ## Exercises
#
# 1. Match with replacement and no caliper. How many trainees and controls are used?
# 2. Drop every term in `re74` and `re75`, the earlier earnings. Does balance on the remaining terms warn you?
# 3. Narrow the caliper to 0.01. Whose effect does the row now estimate?
#
# ### Answers
#
# **1.** All 185 trainees stay, so the estimand is the full ATT. The price is that a few controls are used many
# times, and their effective number is far below their count.

# %%
print(design.match().overlap())

# %% [markdown]
# **2.** No. The model's own terms are well balanced, while the earnings that it never saw are not, and the estimate
# turns negative. Balance vouches only for the covariates that you look at.

# %%
short = psf.propensity("treat ~ poly(age, 3) + poly(educ, 2) + black + hisp + marr + nodegree", survey)
blind = short.match(replace=False, distance="logit", caliper=0.2)
print(psf.ate(blind, "re78 ~ treat").tidy()[["estimator", "estimate"]].round())
ax = blind.balance(extra="re74 + re75").plot()

# %% [markdown]
# **3.** That of the trainees who happen to have a near twin in the survey. The pairs are closer, but the group is
# smaller, and harder to describe to a reader.

# %%
print(design.match(replace=False, distance="logit", caliper=0.01).overlap())
