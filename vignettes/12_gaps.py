# %% [markdown]
# # 12. Gaps in the data
#
# **What should we do about missing values?** Most programs silently drop every row that has a **gap**. That is a
# **complete-case analysis**. It always loses precision, and it can be biased. Which remedy fits depends on where
# the gaps are, and on why they are there. Rubin (1976) distinguished three reasons.
#
# - **Missing completely at random:** the gaps have nothing to do with anything, like a dropped test tube. The
#   complete rows are then a random sample.
# - **Missing at random:** the gaps depend on things that we did observe. Older people miss more visits, say, and we
#   know everyone's age.
# - **Missing not at random:** they depend on the missing value itself, as when the heaviest refuse to be weighed.
#   No method here can mend that, and the data cannot rule it out.
#
# ## Missing outcomes
#
# Lesson 1 used 1,566 smokers. The study began with 1,629, but 63 were not weighed in 1982.

# %%
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

import psformula as psf

nhefs = psf.datasets.nhefs(complete=False)
nhefs["seen"] = nhefs["wt82_71"].notna().astype(int)
print(nhefs.groupby("seen")[["qsmk", "age", "wt71"]].mean().round(2))

# %% [markdown]
# Those who were lost were older and heavier, and more often quitters. So the rest are not a random sample. We can
# treat being seen like a second exposure, and ask what the effect would be if everyone had been seen. Fit its
# probability $s(Z, X)$, and let each person who was seen stand for similar people who were not. The two weights
# multiply:
#
# $$w = \frac{1}{\Pr(\text{own exposure} \mid X)} \times \frac{1}{s(Z, X)}.$$

# %%
covariates = (
    "sex + race + age + I(age**2) + C(education) + smokeintensity + I(smokeintensity**2)"
    " + smokeyrs + I(smokeyrs**2) + C(exercise) + C(active) + wt71 + I(wt71**2)"
)
e = smf.logit(f"qsmk ~ {covariates}", nhefs).fit(disp=False).predict()
s = smf.logit(f"seen ~ qsmk + {covariates}", nhefs).fit(disp=False).predict()
weighed = nhefs.assign(w=np.where(nhefs["qsmk"] == 1, 1 / e, 1 / (1 - e)) / s).query("seen == 1")
print(f"by hand:  {smf.wls('wt82_71 ~ qsmk', weighed, weights=weighed['w']).fit().params['qsmk']:.3f}")

result = psf.ate(f"qsmk ~ {covariates}", "wt82_71 ~ qsmk", nhefs, censoring=f"~ qsmk + {covariates}", estimators="ipw")
print(f"one call: {result.tidy()['estimate'].item():.3f}")

# %% [markdown]
# `censoring=` takes the terms of the model for being seen. The estimate is 3.5 kg, as in Hernán and Robins (2020),
# against 3.4 from the complete rows. Only 4% were lost, so little could change. But the estimate is now about all
# 1,629 people, and its error allows for both fitted models.
#
# ## Missing covariates
#
# A gap in a confounder is harder, since we cannot even compute that person's score. To see what works, we simulate
# a cohort with an effect of 1, and then hide `severity` for some. It is hidden more often among treated people who
# did well, as when the charts of patients who recovered are not chased. That is missing at random, since treatment
# and outcome are both observed.

# %%
rng = np.random.default_rng(12)
age, severity = rng.normal(size=(2, 3000))
z = rng.binomial(1, expit(0.4 * age + 0.8 * severity))
y = rng.normal(z - age - 1.5 * severity)
full = pd.DataFrame({"age": age, "severity": severity, "z": z, "y": y})
gappy = full.assign(severity=full["severity"].mask(rng.random(3000) < expit(-1 + 1.2 * z * y)))
formulas = ("z ~ age + severity", "y ~ z")


def show(name, data, **options):
    row = psf.ate(*formulas, data, estimators="aipw", **options).tidy().iloc[0]
    print(f"{name:16}{row['estimate']:.2f} ({row['conf_low']:.2f} to {row['conf_high']:.2f}), {row['n']:,} rows")


show("before the gaps", full)
show("complete rows", gappy)

# %% [markdown]
# Dropping the rows removes the treatment's best results, and the interval no longer contains 1. psformula drops
# them by default, as other programs do, but it warns, and says how the dropped rows differ. If over half would go,
# it stops and asks you to choose.
#
# ## Multiple imputation
#
# To **impute** is to fill a gap with a plausible value. Filling in the best guess would pretend that we knew it.
# **Multiple imputation** draws the value at random from what is plausible, given the rest of the row, and does so
# $m$ times. Each completed data set is analysed as usual. **Rubin's rules** then pool the $m$ estimates. The pooled
# estimate is their mean, and its variance is
#
# $$T = W + \left(1 + \frac1m\right) B,$$
#
# where $W$ is the mean of their squared standard errors, and $B$ is the variance between the estimates. $B$ is the
# price of not knowing the missing values.
#
# We impute from a regression within each arm. Its coefficients are uncertain too, so we draw them before we draw
# the values.


# %%
def completed():
    filled = gappy.copy()
    for _, arm in gappy.groupby("z"):
        fit, gaps = smf.ols("severity ~ age + y", arm).fit(), arm[arm["severity"].isna()]
        intercept, of_age, of_y = rng.multivariate_normal(fit.params, fit.cov_params())
        expected = intercept + of_age * gaps["age"] + of_y * gaps["y"]
        filled.loc[gaps.index, "severity"] = rng.normal(expected, np.sqrt(fit.scale))
    return filled


frames = [completed() for _ in range(10)]
each = pd.concat(psf.ate(*formulas, frame, estimators="aipw").tidy() for frame in frames)
within, between = (each["std_error"] ** 2).mean(), each["estimate"].var()
print(f"by hand:  {each['estimate'].mean():.3f} (SE {np.sqrt(within + 1.1 * between):.3f})")
pooled = psf.ate(*formulas, frames, estimators="aipw").tidy().iloc[0]
print(f"one call: {pooled['estimate']:.3f} (SE {pooled['std_error']:.3f})")

# %% [markdown]
# The estimate is back near 1. Notice that the *outcome* is among the predictors of the missing covariate. That
# looks like cheating, but it is required. A confounder is related to the outcome, and values imputed without that
# relation could not remove the confounding.
#
# A list of completed frames, from any source, is pooled in this way. With `missing="impute"`, psformula makes them
# too. When several columns have gaps it imputes each in turn from the others, a method called **chained equations**
# (van Buuren and Groothuis-Oudshoorn 2011).

# %%
imputed = psf.ate(*formulas, gappy, missing="impute", seed=1, estimators=["aipw", "ipw"])
print(imputed)
ax = imputed.balance().plot()

# %% [markdown]
# All 3,000 rows are used. The column FMI is the **fraction of missing information**: the share of the variance that
# is due to the gaps. Balance is averaged over the completed data sets.
#
# ## What to remember
#
# - Count the gaps, and compare the incomplete rows with the rest, before choosing a method. `table1()` counts them
#   for each covariate.
# - For a missing outcome, weight by the chance of being seen. For a missing covariate, impute several times, with
#   the exposure and the outcome among the predictors.
# - Impute first, then run the whole analysis within each completed data set, and pool the estimates last. Averaging
#   the completed data sets would hide the uncertainty that they are there to show.
# - Other columns that predict the missing values make missing at random more plausible. They are called **auxiliary
#   variables**, and `psf.Impute(auxiliary=[...])` adds them.
# - Every remedy rests on an assumption that the data cannot check. State it, and report the complete-case result
#   beside yours, so that readers can see how much depends on it.
#
# ## Exercises
#
# 1. Try `missing="indicator"`, which fills each gap with one fixed value and adds a term for "was missing". Does it
#    work here?
# 2. Hide `severity` completely at random. Are the complete rows biased now?
# 3. Hide it whenever it exceeds 0.5. Does imputation still work?
#
# ### Answers
#
# **1.** No. Where severity is hidden it goes on confounding. The indicator is right only if a value that is missing
# played no part in the choice of treatment, such as a test that was never ordered.

# %%
show("indicator", gappy, missing="indicator")

# %% [markdown]
# **2.** No. Both intervals contain 1, and imputation gives the narrower, since it keeps the rest of each row.

# %%
random_gaps = full.assign(severity=full["severity"].mask(rng.random(3000) < 0.4))
show("complete rows", random_gaps)
show("imputed", random_gaps, missing="impute", seed=1)

# %% [markdown]
# **3.** No. This is missing not at random, and the imputed values are all too low. Here the complete rows do
# better. They give the effect among the milder cases, because being complete does not depend on the outcome. No one
# method is always safest.

# %%
hidden = full.assign(severity=full["severity"].mask(full["severity"] > 0.5))
show("complete rows", hidden)
show("imputed", hidden, missing="impute", seed=1)
