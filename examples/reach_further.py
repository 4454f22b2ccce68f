"""Make the three-segment arm reach further with a 50 g payload, and ask FEM whether it does.

The goal and the bounds are in reach_further.toml. `softarm optimise` does the same, with a report.
"""

from pathlib import Path

import continuum
from experiments.design_check import check_in_fem

if __name__ == "__main__":  # FEM runs in other processes, which import this file
    arm = continuum.load_arm(continuum.example_file("three-segment"))
    problem = continuum.load_design_problem(Path(__file__).with_suffix(".toml"))

    optimum = continuum.optimise(arm, problem)
    for variable, first, best in zip(
        optimum.variables, optimum.first.values, optimum.best.values, strict=True
    ):
        print(f"{variable.key}: {first * 1e3:.2f} mm -> {best * 1e3:.2f} mm")
    print(optimum.summary, flush=True)

    # The default mesh also estimates its own error, and takes several times as long.
    print(check_in_fem(optimum, "coarse", workers=2).verdict)
