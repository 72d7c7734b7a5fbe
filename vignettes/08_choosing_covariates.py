# %% [markdown]
# # Choosing covariates
#
# **Which variables belong in the score?** Not those that predict the exposure best. Moodie's lecture makes
# this point; here we test it by simulation. The effect is 1, and there are four kinds of variable.
#
# | variable | causes the exposure | causes the outcome |
# |---|---|---|
# | `confounder` | yes | yes |
# | `weak` (a confounder too) | slightly | strongly |
# | `instrument` | strongly | no |
# | `predictor` | no | yes |

# %%
from functools import partial

import pandas as pd
from scipy.special import expit

import psformula as psf

noise = [f"noise{k}" for k in range(30)]


def generate(n, rng):
    names = ["confounder", "weak", "instrument", "predictor", *noise]
    d = pd.DataFrame(rng.normal(size=(n, len(names))), columns=names)
    z = rng.binomial(1, expit(0.5 * d["confounder"] + 0.15 * d["weak"] + 1.2 * d["instrument"]))
    return d.assign(z=z, y=rng.normal(z + d["confounder"] + 2 * d["weak"] + d["predictor"]))


def ipw(terms, data):
    return psf.ate(f"z ~ {' + '.join(terms)}", "y ~ z", data, estimators="ipw", inference="sandwich")


def compare(analyses, n):
    study = psf.simulate(generate, analyses, truth=1, n=n, replicates=120, seed=1)
    print(study[["analysis", "bias", "bias_mcse", "sd", "rmse"]].round(2))
    return study


confounders = ["confounder", "weak"]
choices = {
    "confounders": confounders,
    "+ instrument": [*confounders, "instrument"],
    "+ predictor": [*confounders, "predictor"],
}
ax = compare({name: partial(ipw, terms) for name, terms in choices.items()}, 400).plot("sd")

# %% [markdown]
# All three are nearly unbiased. The instrument improves the prediction of exposure, which only pushes
# scores toward 0 and 1 and makes the estimate noisier. The predictor does nothing for that prediction, and
# makes the estimate steadier, because weighting then removes its chance imbalance too.
#
# ## Why stepwise selection misleads
#
# Selection keeps what predicts the exposure. It holds on to the instrument, and usually drops the predictor
# and the weak confounder.


# %%
def stepwise(data):
    """Drop the least significant term until all have p < 0.05."""
    terms = ["confounder", "weak", "instrument", "predictor"]
    while True:
        p_values = psf.propensity(f"z ~ {' + '.join(terms)}", data).propensity_model.pvalues[terms]
        if p_values.max() < 0.05:
            return ipw(terms, data)
        terms.remove(p_values.idxmax())


study = compare({"stepwise": stepwise, "causes of the outcome": partial(ipw, choices["+ predictor"])}, 400)

# %% [markdown]
# The selected model is both biased and noisier. Choose from what you know of the subject, and ask what
# causes the outcome.
#
# ## What rich models cost
#
# When in doubt, one can include everything. That guards against bias, at a price in precision that depends
# on the number of rows.

# %%
lean, rich = choices["+ predictor"], [*choices["+ predictor"], *noise]
sizes = psf.simulate(
    generate, {"lean": partial(ipw, lean), "rich": partial(ipw, rich)}, truth=1, n=[150, 1500], replicates=120, seed=1
)
print(sizes[["analysis", "n", "bias", "sd"]].round(2))
ax = sizes.plot("sd")

# %% [markdown]
# Thirty useless variables cost much with 150 rows, and almost nothing with 1,500.
#
# ## Exercises
#
# 1. Leave `weak` out, as if unmeasured. Does adding the instrument make the bias smaller or larger?
# 2. Repeat the first comparison with `estimand="ATO"`. Why does the instrument matter less?
# 3. Add a consequence of the exposure to the score. What does the estimate mean then?
