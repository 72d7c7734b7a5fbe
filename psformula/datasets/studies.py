"""Data from published studies."""

from importlib.resources import files
from typing import Literal

import pandas as pd

from psformula.errors import PsformulaError, require_choice, require_flag


def nhefs(complete: bool = True) -> pd.DataFrame:
    """1,566 smokers of the NHANES I Epidemiologic Follow-up Study, seen in 1971-75 and again in 1982.

    The data are from the US National Center for Health Statistics, as prepared by Hernán and Robins for
    *Causal Inference: What If* and distributed as ``nhefs_complete`` in causaldata 0.1.5 (MIT licence).

    ``qsmk`` is 1 for those who quit smoking between the visits, ``smkintensity82_71`` the change in
    cigarettes a day, ``wt82_71`` the weight gain in kg, and ``death`` 1 for death by 1992. At baseline:
    ``sex`` (1 female), ``race`` (1 other than white), ``age``, ``education`` (1 to 5), ``smokeintensity``
    (cigarettes a day), ``smokeyrs``, ``exercise`` and ``active`` (0 much to 2 little), and ``wt71`` (kg).

    With ``complete=False`` come all 1,629, of whom 63 have no ``wt82_71``. That frame also has ``months`` from
    January 1983 to death, or 120 for those still alive, and three baseline columns with gaps: ``cholesterol``,
    ``sbp`` (systolic blood pressure) and ``income`` (a band, 11 to 22).
    """
    require_flag("complete", complete)
    with (files("psformula.datasets") / "nhefs.csv").open() as source:
        data = pd.read_csv(source)
    weighed = data.dropna(subset="wt82_71").drop(columns=["months", "cholesterol", "sbp", "income"])
    return weighed.reset_index(drop=True) if complete else data


def lalonde(controls: Literal["cps", "experiment"] = "cps") -> pd.DataFrame:
    """The 185 trainees of the National Supported Work experiment (LaLonde 1986; Dehejia and Wahba 1999).

    With them come 15,992 `controls` from the Current Population Survey, or the experiment's own 260.
    ``re78`` is earnings after the programme. The data may carry non-commercial terms, so they are not
    bundled: they come from the optional ``causaldata`` package.
    """
    require_choice("controls", controls, ("cps", "experiment"))
    try:
        from causaldata import cps_mixtape, nsw_mixtape
    except ImportError:
        raise PsformulaError(
            "The LaLonde data are not bundled.",
            "The causaldata package is not installed.",
            "Run: pip install causaldata",
        ) from None
    data = nsw_mixtape.load_pandas().data
    if controls == "cps":
        data = pd.concat([data[data["treat"] == 1], cps_mixtape.load_pandas().data], ignore_index=True)
    data = data.drop(columns="data_id")
    return data.astype({name: float if name.startswith("re") else int for name in data})
