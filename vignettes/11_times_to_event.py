# %% [markdown]
# # 11. Times to event
#
# **Does quitting smoking lengthen life?** The outcome is now a time: how long until an **event**, here death. This
# lesson follows chapter 17 of Hernán and Robins (2020). NHEFS followed its 1,629 smokers for ten years from January
# 1983.

# %%
import numpy as np
import statsmodels.formula.api as smf

import psformula as psf

nhefs = psf.datasets.nhefs(complete=False)
print(nhefs.groupby("death")["months"].agg(["size", "min", "max"]))

# %% [markdown]
# We know the month of death for 318 people. The other 1,311 were alive when follow-up ended, so we know only that
# their time exceeds 120 months. Such a time is **censored**. It would be wrong to treat it as a time of death, and
# wrong to drop it. So the outcome has two columns, a time and a **status** that says whether the event was seen. We
# write them together as `Surv(months, death)`.
#
# ## The survival curve
#
# The **survival** $S(t)$ is the share of people who are still free of the event at time $t$. The **risk** is
# $1 - S(t)$. To survive to $t$, one must get through every month before it. Those who are still alive and followed
# at the start of a month are **at risk** in it, and the share of them who die is the **hazard**. With $d_s$ deaths
# among $n_s$ at risk in month $s$,
#
# $$\hat S(t) = \prod_{s \le t} \left(1 - \frac{d_s}{n_s}\right).$$
#
# This is the **Kaplan-Meier** estimator. A censored person counts among those at risk for as long as they were
# followed. We write it with weights, which we shall soon need.


# %%
def survival(arm, weights):
    months, died = arm["months"].to_numpy(), arm["death"].to_numpy() == 1
    hazards = [weights[died & (months == s)].sum() / weights[months >= s].sum() for s in range(1, 121)]
    return np.cumprod(1 - np.array(hazards))


arms = dict(list(nhefs.groupby("qsmk")))
for level, arm in arms.items():
    print(f"qsmk = {level}: {survival(arm, np.ones(len(arm)))[-1]:.1%} survive ten years")

# %% [markdown]
# Fewer of the quitters survive: 76% against 82%. But they were older, so this comparison is confounded like any
# other.
#
# ## Adjusted curves
#
# We want the curve that we would have seen if everyone had quit, and the curve if nobody had. The score does not
# involve the outcome, so it is the same as in lesson 1. We simply count each person by their inverse probability
# weight, among the deaths and among those at risk.

# %%
covariates = (
    "sex + race + age + I(age**2) + C(education) + smokeintensity + I(smokeintensity**2)"
    " + smokeyrs + I(smokeyrs**2) + C(exercise) + C(active) + wt71 + I(wt71**2)"
)
e = smf.logit(f"qsmk ~ {covariates}", nhefs).fit(disp=False).predict()
weight = np.where(nhefs["qsmk"] == 1, 1 / e, 1 / (1 - e))
curves = {level: survival(arm, weight[arm.index]) for level, arm in arms.items()}
print(f"adjusted survival: {curves[1][-1]:.2%} with quitting, {curves[0][-1]:.2%} without")
print(f"difference in risk: {curves[0][-1] - curves[1][-1]:.4f}")

# %% [markdown]
# The gap has gone. The textbook, which smooths the curves, finds 80.7% and 80.5%. psformula draws them with a band
# of 95% intervals, and with the numbers at risk underneath.

# %%
design = psf.propensity(f"qsmk ~ {covariates}", nhefs)
outcome = "Surv(months, death) ~ qsmk"
ax = psf.apo(design, outcome, measure="survival").plot()

# %% [markdown]
# To compare the arms by one number, choose a time, called the **horizon**. Choose it before seeing the curves.

# %%
print(psf.ate(design, outcome, times=120))

# %% [markdown]
# The `ipw` row is the difference that we computed. Quitting changed the ten-year risk of death by about nothing,
# with an interval of some four percentage points either way. `regression` standardises a model of the hazard, and
# `aipw` is doubly robust, as in lesson 6. Only `naive` finds that quitting harms.
#
# ## Time gained
#
# A risk at ten years ignores *when* people died. The area under the survival curve up to a horizon $\tau$ does not:
#
# $$\text{RMST} = \int_0^\tau S(t)\,dt.$$
#
# It is the **restricted mean survival time**, the average number of months lived out of the first 120. Our curves
# are steps one month wide, so the area is a sum.

# %%
lived = {level: 1 + curve[:-1].sum() for level, curve in curves.items()}
print(f"by hand: {lived[1] - lived[0]:.2f} months")
months = psf.ate(design, outcome, times=120, measure="rmst", estimators="ipw")
print(months.tidy()[["estimate", "conf_low", "conf_high"]].round(2))

# %% [markdown]
# Quitting cost about a month in ten years, and the data are also compatible with a gain of one or two. Unlike a
# ratio, this is in units that a patient understands. It can differ in sign from the risk at the horizon, as it does
# here, when the two curves cross.
#
# ## The hazard ratio
#
# Journals often ask for the **hazard ratio**: the hazard under one exposure over that under the other. **Cox
# regression** estimates it, on the assumption that the ratio is the same at all times, called **proportional
# hazards**. Leave out `times` to get it.

# %%
print(
    psf.ate(design, outcome, estimators=["ipw", "naive"])
    .tidy()[["estimator", "estimate", "conf_low", "conf_high"]]
    .round(2)
)

# %% [markdown]
# Adjustment takes the ratio from 1.4 to 1.0. It is harder to interpret than a risk. If the true ratio changes over
# time, this is an average that depends on how long the study ran. And later hazards compare the survivors of each
# arm, who are no longer alike if the exposure had an effect. Report risks or restricted means beside it.
#
# ## When people leave early
#
# In NHEFS everyone is censored at the same time. Elsewhere people drop out along the way, and Kaplan-Meier assumes
# that they were no sicker or healthier than those who stayed. If covariates predict both leaving and the event, the
# censoring is **informative**. The remedy is a second weight: the inverse of the chance of still being followed,
# from a model that you give in `censoring=`. The last exercise tries it.
#
# ## What to remember
#
# - A censored time is a lower bound. Never average such times as if they were complete, and never drop them. Write
#   `Surv(time, status)`.
# - Start everyone's clock when the exposure is settled. If people must survive for a while in order to count as
#   exposed, that waiting time is credited to the exposure, an error called **immortal time bias**. Here quitting
#   was settled by 1982, and the clock starts in 1983.
# - The design stage is the same as for any outcome: one score, one check of balance and overlap.
# - Show the adjusted curves. Summarise them by a risk or a restricted mean, at a horizon where many people are
#   still at risk in every arm.
# - Some events prevent the one under study, as death from cancer prevents a later heart attack. They are
#   **competing events**, and are not censoring. Give them their own status code, and name the cause of interest
#   with `event=`. The manual's page on times to event has the details.
#
# ## Exercises
#
# 1. Give the ratio of the risks at five and at ten years.
# 2. Ask for the risk at 15 years. What happens?
# 3. Let people drop out at random times, and quitters over 50 much sooner than the rest. How wrong is `ipw`, and
#    does `censoring=` mend it?
#
# ### Answers
#
# **1.** Both intervals include 1. The earlier one is wider, since fewer people had died by then.

# %%
ratios = psf.ate(design, outcome, times=[60, 120], scale="ratio", estimators="aipw")
print(ratios.tidy()[["time", "estimate", "conf_low", "conf_high"]].round(2))

# %% [markdown]
# **2.** It is refused. Nobody was followed that long, so any answer would be invented.

# %%
try:
    psf.ate(design, outcome, times=180)
except psf.PsformulaError as error:
    print(error)

# %% [markdown]
# **3.** Losing those most likely to die makes quitting look protective, by 3.5 points. Weighting those who stayed
# removes that bias. Its estimate is within one error of the full data's, and that error is larger, since fewer
# deaths were seen.

# %%
rng = np.random.default_rng(11)
leaves = rng.exponential(np.where((nhefs["qsmk"] == 1) & (nhefs["age"] > 50), 70, 1000))
left = leaves < nhefs["months"]
thinned = nhefs.assign(months=nhefs["months"].mask(left, np.ceil(leaves)), death=nhefs["death"].mask(left, 0))
for censoring in (None, "~ qsmk * I(age > 50)"):
    row = (
        psf.ate(f"qsmk ~ {covariates}", outcome, thinned, times=120, censoring=censoring, estimators="ipw")
        .tidy()
        .iloc[0]
    )
    print(f"censoring={censoring}: {row['estimate']:.3f} (SE {row['std_error']:.3f})")
