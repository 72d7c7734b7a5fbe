# %% [markdown]
# # Stratification and matching
#
# **How close must the scores of compared rows be?** Strata and matched pairs both compare people with
# nearly the same score. Whatever difference remains within them still confounds.
#
# ## What quintiles leave behind
#
# Five strata are the tradition. They remove most of the bias, but the rest stays as the sample grows,
# while the interval shrinks around the wrong value.

# %%
import psformula as psf

strata = {"quintiles": psf.Stratification(5), "default": psf.Stratification()}
study = psf.simulate(
    psf.datasets.kang_schafer,
    lambda data: psf.ate("z ~ u1 + u2 + u3 + u4", "y ~ z", data, estimators=strata),
    truth=10,
    n=[1000, 8000],
    replicates=60,
    seed=1,
)
print(study[["n", "estimator", "bias", "sd", "coverage"]].round(2))
ax = study.plot("bias")

# %% [markdown]
# The default uses about √n strata, so its bias fades with the sample size.
#
# ## Matching against an experiment
#
# LaLonde (1986) had a randomised trial of job training, and so knew the answer. He then replaced its
# controls with people from a survey, and asked whether adjustment could find that answer again. These data
# come from the `causaldata` package.

# %%
experiment = psf.ate("treat ~ 1", "re78 ~ treat", psf.datasets.lalonde("experiment"), estimators="naive")
print(experiment.tidy()[["estimate", "conf_low", "conf_high"]].round())

# %% [markdown]
# Training raised earnings by about 1,800 dollars. The survey's controls are older and far better off than
# the trainees, so we ask only for the effect on the treated.

# %%
survey = psf.datasets.lalonde("cps")
design = psf.propensity(
    "treat ~ poly(age, 3) + poly(educ, 2) + black + hisp + marr + nodegree"
    " + re74 + re75 + I(re74 == 0) + I(re75 == 0) + educ:re74",
    survey,
    estimand="ATT",
)
matched = design.match(caliper=0.2, distance="logit", replace=False)
print(matched)
print(matched.pairs.head(3))
ax = matched.balance().plot()

# %% [markdown]
# Matching keeps fewer than 200 of the 15,992 controls, and shrinks differences of several standard
# deviations to small ones.

# %%
estimators = {
    "naive": "naive",
    "quintiles": psf.Stratification(5),
    "small strata": "stratification",
    "nearest": "matching",
    "four nearest": psf.Matching(neighbors=4),
    "ipw": "ipw",
}
result = psf.ate(design, "re78 ~ treat", estimators=estimators)
print(result)
ax = result.plot()
line = ax.axvline(experiment.tidy()["estimate"][0], color="black", linestyle=":")

# %% [markdown]
# The naive comparison is wrong by 10,000 dollars. Every adjusted interval covers the experiment's estimate
# (dotted), the quintiles' only just, and the notes show that they leave the most imbalance. This success
# leans on the two years of earlier earnings, and on terms like those that Dehejia and Wahba (1999) chose for these
# data.
#
# ## Exercises
#
# 1. Drop every term in `re74` and `re75`. Does balance on the remaining terms warn you?
# 2. Look at `result.strata("quintiles")`. Which stratum holds most of the controls, and how alike are they?
# 3. Narrow the caliper to 0.01. Whose effect does the row now estimate?
