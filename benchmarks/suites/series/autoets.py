"""statsforecast's AutoETS, as a program of its own, since statsforecast needs an older pandas.

It reads `[season, horizon, series]` as JSON, and writes each series' forecast.
"""

import json
import sys

import numpy as np

if __name__ == "__main__":
    from statsforecast.models import AutoETS

    season, horizon, series = json.load(sys.stdin)
    found = [AutoETS(season).forecast(np.array(one, float), horizon)["mean"] for one in series]
    json.dump(np.array(found).tolist(), sys.stdout)
