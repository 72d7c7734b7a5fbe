# %% [markdown]
# # Bayesian adjustment
#
# **How should a Bayesian use the score?** Regressing the outcome on the exposure and the score gives the
# right effect, although nobody believes that this regression generated the data. Bayes' theorem does believe
# it. Nobre, Stephens, Moodie and Schmidt's lecture *Causal inference under mis-specification* shows what
# follows, and how to mend it. We use its design, in which the effect is 5.
#
# - `joint` puts both models in one likelihood. The outcome then bends the score to predict the outcome.
# - `cut_feedback` draws the score from its own posterior, then fits the outcome model to each draw.
# - `two_step` fixes the score at its posterior mean.
# - The *linked Bayesian bootstrap* draws one set of random weights for the rows, and refits both models
#   with it. It assumes of neither model that it generated the data.

# %%
import psformula as psf

formulas = ("z ~ x1*x2*x3", "y ~ z")
data = psf.datasets.continuous_design(500, seed=1)

conventional = psf.ate(*formulas, data, estimators=["joint", "cut_feedback", "two_step"], seed=1)
print(conventional)
ax = conventional.plot_draws()

# %% [markdown]
# The joint posterior is narrow and misses 5. The other two are centred well, and very wide. They are wide
# because the outcome model's residuals hold everything that the score leaves unexplained, and the models
# take that for noise in the effect. Fitting the score to the same rows has in fact cancelled most of it.
#
# A bootstrap of the outcome stage alone does not see that cancellation either. It appears only when both
# stages share the weights.

# %%
bootstrapped = psf.ate(
    *formulas,
    data,
    estimators={"outcome stage alone": "two_step", "linked": "ps_regression"},
    inference="bayesian_bootstrap",
    seed=1,
)
print(bootstrapped.draws.describe().loc[["mean", "std"]].round(3))
ax = bootstrapped.plot_draws()

# %% [markdown]
# ## Which width is right?
#
# One data set cannot say, so we rerun a small version of the lecture's tables.

# %%
shared = {"propensity": formulas[0], "outcome": formulas[1], "draws": 400}
analyses = {
    "conventional": {**shared, "estimators": ["joint", "cut_feedback", "two_step"]},
    "linked": {**shared, "estimators": "ps_regression", "inference": "bayesian_bootstrap"},
}
study = psf.simulate(psf.datasets.continuous_design, analyses, truth=5, n=200, replicates=50, seed=1)
print(study[["estimator", "bias", "sd", "mean_std_error", "coverage"]].round(2))
ax = study.plot("coverage")

# %% [markdown]
# Feedback biases `joint`, and its intervals almost never cover. `cut_feedback` has a small bias, since a
# drawn score is a score measured with error. It and `two_step` always cover, with a posterior several times
# wider than their true spread. Only the linked bootstrap is both centred and about as wide as it should be.
#
# ## Exercises
#
# 1. Use the outcome formula `"y ~ z + x1 + x2 + x3"`. How much of the joint model's bias is left?
# 2. Run the study with `n=[200, 1000]`. Which bias shrinks, and which does not?
# 3. Give the linked bootstrap the true score, with `scores="score"`. Why does its interval get wider?
