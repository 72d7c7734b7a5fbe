# %% [markdown]
# # A first analysis
#
# **Does quitting smoking make people gain weight?** NHEFS weighed 1,566 smokers in the early 1970s and
# again in 1982. Hernán and Robins work through these data in *Causal Inference: What If*, so we can check
# ourselves against their book.

# %%
import tempfile
from pathlib import Path

import psformula as psf

nhefs = psf.datasets.nhefs()
print(nhefs.groupby("qsmk")[["wt82_71", "age", "wt71", "smokeintensity"]].mean().round(1))

# %% [markdown]
# Quitters gained 2.5 kg more. But they were also older, heavier and lighter smokers to begin with, so that
# gap need not be the effect of quitting.
#
# ## The score, before we look at outcomes
#
# The first formula says who quits. We use the book's terms.

# %%
covariates = (
    "sex + race + age + I(age^2) + factor(education) + smokeintensity + I(smokeintensity^2)"
    " + smokeyrs + I(smokeyrs^2) + factor(exercise) + factor(active) + wt71 + I(wt71^2)"
)
design = psf.propensity(f"qsmk ~ {covariates}", nhefs)
print(design)
ax = design.overlap().plot()

# %% [markdown]
# Both groups cover much the same range of scores, so each kind of smoker has counterparts in the other
# group. Weighting by the score should then make the groups alike, and it does: every filled point lies
# inside the grey band.

# %%
ax = design.balance().plot()

# %% [markdown]
# ## The effect
#
# The second formula names the outcome.

# %%
result = psf.ate(design, "wt82_71 ~ qsmk")
print(result)
ax = result.plot()

# %% [markdown]
# Every adjusted row gives about 3.2 to 3.5 kg, well above the naive 2.5. The book reports 3.4 kg by
# weighting, with an interval of 2.4 to 4.5. Its interval treats the weights as known, which is what
# `inference="naive"` does. Its 3.5 kg by standardisation comes from an outcome model with one interaction.

# %%
book = psf.ate(
    design, f"wt82_71 ~ qsmk + qsmk:smokeintensity + {covariates}", estimators=["ipw", "regression"], inference="naive"
)
print(book.tidy()[["estimator", "estimate", "conf_low", "conf_high"]].round(1))

# %% [markdown]
# ## What if something is missing?
#
# No table can show that we measured every confounder. The E-value says how strong a missing one would have
# to be: here, tied to both quitting and weight gain by a risk ratio of about 2.3.

# %%
print(result.evalue().query("estimator == 'aipw'")[["estimator", "evalue", "evalue_limit"]].round(2))

# %% [markdown]
# One call writes all of this, with a methods paragraph, to a page that you can send to a co-author.

# %%
report = result.report(Path(tempfile.mkdtemp()) / "quitting.html")
print(report.name)

# %% [markdown]
# ## Exercises
#
# 1. Use `death` as the outcome, with `scale="ratio"`. Why does the naive row suggest that quitting kills?
# 2. Add `by="sex"`. Does the effect on weight differ between men and women?
# 3. Leave age out of the score, and look at `balance(extra="age")`. How far does the estimate move?
