# %% [markdown]
# # 9. Choosing covariates
#
# **Which variables belong in the score?** It is tempting to answer "those that predict the exposure", since that is
# what the model does. Moodie's lecture warns against this, and here we test the warning by simulation. The choice
# rests on what causes what, which the data alone cannot tell us.
#
# ## First rule: before the exposure
#
# A covariate must have been settled *before* the exposure. Two kinds of later variable do harm.
#
# - A **mediator** lies on the path from the exposure to the outcome. A drug lowers blood pressure, which prevents
#   strokes. Among people with equal blood pressure after treatment, the drug has nothing left to do.
# - A **collider** is a common consequence of the exposure and of some other cause of the outcome. Holding it fixed
#   ties those two together, and creates a bias where there was none.
#
# If the exposure moves a mediator by $a$, each unit of the mediator moves the outcome by $b$, and the exposure has
# a direct effect $d$ besides, then
#
# $$\text{total effect} = d + ab,$$
#
# and adjusting for the mediator leaves at best $d$. We simulate a *randomised* trial with $d = 0.2$ and $ab = 0.8$,
# so that the truth is 1 and no adjustment is needed. Side effects are a collider: the drug causes them, and so does
# frailty, which also worsens the outcome.

# %%
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

import psformula as psf

rng = np.random.default_rng(9)
z, frailty = rng.binomial(1, 0.5, 10_000), rng.normal(size=10_000)
mediator, side_effects = rng.normal(0.8 * z), rng.normal(z + frailty)
trial = pd.DataFrame({"z": z, "mediator": mediator, "side_effects": side_effects})
trial["y"] = rng.normal(0.2 * z + mediator - frailty)

for terms in ("1", "mediator", "side_effects"):
    e = smf.logit(f"z ~ {terms}", trial).fit(disp=False).predict()
    by_hand = np.average(trial["y"], weights=z / e) - np.average(trial["y"], weights=(1 - z) / (1 - e))
    one_call = psf.ate(f"z ~ {terms}", "y ~ z", trial, estimators="ipw").tidy()["estimate"].item()
    print(f"adjusting for {terms:13} by hand {by_hand:.2f}, one call {one_call:.2f}")

# %% [markdown]
# With no covariates we get about 1. The mediator takes away most of the effect, and the collider adds half as much
# again. Both of them predict the exposure and the outcome well, and both would be nicely balanced after weighting.
# No diagnostic objects. Only your knowledge of *when* each variable arose can keep them out.
#
# ## Four kinds of earlier variable
#
# Among the variables that do come first, what matters is what each one causes.
#
# | variable | causes the exposure | causes the outcome |
# |---|---|---|
# | `confounder` | yes | yes |
# | `weak`, a confounder too | slightly | strongly |
# | `instrument` | strongly | no |
# | `predictor` | no | yes |
#
# An **instrument** affects the outcome only by way of the exposure, like the habits of the doctor whom a patient
# happens to see. Confounders must go in, or the estimate is biased. The other two are optional, so we ask what they
# do to its precision. We judge by the **root mean squared error**, which counts both bias and spread:
#
# $$\text{RMSE} = \sqrt{\text{bias}^2 + \text{SD}^2}.$$
#
# A simulation's own figures are estimates too. The **Monte Carlo error**, `bias_mcse`, is the standard error of the
# bias, so a bias within two of those may be nothing. The true effect is 1.

# %%
noise = [f"noise{k}" for k in range(30)]


def generate(n, rng):
    names = ["confounder", "weak", "instrument", "predictor", *noise]
    d = pd.DataFrame(rng.normal(size=(n, len(names))), columns=names)
    z = rng.binomial(1, expit(0.5 * d["confounder"] + 0.15 * d["weak"] + 1.2 * d["instrument"]))
    return d.assign(z=z, y=rng.normal(z + d["confounder"] + 2 * d["weak"] + d["predictor"]))


def ipw(terms, data, **options):
    return psf.ate(f"z ~ {' + '.join(terms)}", "y ~ z", data, estimators="ipw", inference="sandwich", **options)


def compare(analyses, n=400):
    study = psf.simulate(generate, analyses, truth=1, n=n, replicates=60, seed=1)
    print(study[["analysis", "n", "bias", "bias_mcse", "sd", "rmse"]].round(2))
    return study


confounders = ["confounder", "weak"]
choices = {
    "confounders": confounders,
    "+ instrument": [*confounders, "instrument"],
    "+ predictor": [*confounders, "predictor"],
}
ax = compare({name: partial(ipw, terms) for name, terms in choices.items()}).plot("sd")

# %% [markdown]
# All three are nearly unbiased. The instrument improves the prediction of the exposure, which only pushes scores
# toward 0 and 1, makes the weights uneven, and raises the spread by more than half. The predictor does nothing for
# that prediction, yet it makes the estimate steadier, because weighting then removes its chance imbalance too.
# Brookhart and others (2006) found the same. So, among the variables that precede the exposure, include the causes
# of the *outcome*.
#
# ## Why stepwise selection misleads
#
# **Stepwise selection** drops, one at a time, the terms that are not significant. Applied to the score's model it
# keeps what predicts the exposure, which is the wrong test. It holds on to the instrument, and usually drops the
# predictor and the weak confounder.


# %%
def stepwise(data):
    """Drop the least significant term until all have p < 0.05."""
    terms = ["confounder", "weak", "instrument", "predictor"]
    while True:
        p_values = psf.propensity(f"z ~ {' + '.join(terms)}", data).propensity_model.pvalues[terms]
        if p_values.max() < 0.05:
            return ipw(terms, data)
        terms.remove(p_values.idxmax())


lean = choices["+ predictor"]
study = compare({"stepwise": stepwise, "causes of the outcome": partial(ipw, lean)})

# %% [markdown]
# The selected model is biased, and its RMSE is about three times as large. A slight link to the exposure still
# confounds when the link to the outcome is strong.
#
# ## What rich models cost
#
# Often we do not know what causes the outcome. One can then include every plausible variable that precedes the
# exposure. That guards against leaving out a confounder, at a price in precision. We add thirty variables that are
# pure noise.

# %%
sizes = compare({"lean": partial(ipw, lean), "rich": partial(ipw, [*lean, *noise])}, n=[150, 1500])
ax = sizes.plot("sd")

# %% [markdown]
# They cost much with 150 rows, and almost nothing with 1,500. With plenty of data, err toward including. Even an
# early variable can be a collider, of two unmeasured causes, but that bias tends to be small beside that of an
# omitted confounder.
#
# ## What to remember
#
# - Draw a time line first. Whatever may have been affected by the exposure stays out, however well it predicts. If
#   exposure and covariate were recorded at one visit, ask which came first in the person's life.
# - Of the earlier variables, include every likely cause of the outcome, whether or not it seems related to the
#   exposure.
# - Leave out a variable only if you are confident that it affects the exposure alone. A wrongly omitted confounder
#   costs bias, while a wrongly included instrument mostly costs precision.
# - Never select terms by their p-values in the score's model, or by how well that model tells the arms apart.
#   Near-perfect prediction is bad news, for it means that the arms hardly overlap.
# - Fix the list of covariates before you look at the outcome, and report it in full.
#
# ## Exercises
#
# 1. Leave `weak` out, as if it were unmeasured. Does adding the instrument make the bias smaller or larger?
# 2. Repeat the comparison of the instrument with `estimand="ATO"`. Why does it matter less?
# 3. In a study of statins and heart attacks, which of these may be covariates: cholesterol before the prescription,
#    cholesterol a year after, and the number of refills?
#
# ### Answers
#
# **1.** Larger. The instrument accounts for harmless variation in the exposure, so the hidden confounder drives
# more of what remains. This is called **bias amplification**.

# %%
study = compare({"without": partial(ipw, ["confounder"]), "with": partial(ipw, ["confounder", "instrument"])}, 4000)

# %% [markdown]
# **2.** The ATO gives little weight to people with extreme scores, and those are what the instrument creates.

# %%
study = compare({name: partial(ipw, choices[name], estimand="ATO") for name in ("confounders", "+ instrument")})

# %% [markdown]
# **3.** Only the first, which is a confounder. Later cholesterol is a mediator. Refills are a consequence of the
# prescription, and also of a care for one's health that affects the outcome, so they are a collider.
