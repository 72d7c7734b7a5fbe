"""A whole analysis: does quitting smoking make people gain weight? The first lesson explains each step."""

import psformula as psf

result = psf.ate(
    "qsmk ~ sex + race + age + I(age^2) + factor(education) + smokeintensity + I(smokeintensity^2)"
    " + smokeyrs + I(smokeyrs^2) + factor(exercise) + factor(active) + wt71 + I(wt71^2)",
    "wt82_71 ~ qsmk",
    psf.datasets.nhefs(),
    labels={"qsmk = 1": "Quit", "qsmk = 0": "Kept smoking", "wt82_71": "weight gain (kg)"},
)
report = result.report("quitting.html")
print(result)
print(f"\nFor the plots, Table 1 and a methods paragraph, open this in a browser:\n{report.resolve()}")
