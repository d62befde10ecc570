"""Environments with known tables. Importing this package registers them with Gymnasium.

The entry points are strings, so nothing but Gymnasium is loaded until one is made.
"""

from gymnasium import register

register("mops_ppl/RiverSwim-v0", "mops_ppl.envs.problems:RiverSwim", max_episode_steps=20)
# No time limit: DeepSea ends by itself after `size` steps, whatever size is asked for.
register("mops_ppl/DeepSea-v0", "mops_ppl.envs.problems:DeepSea")
register("mops_ppl/Gridworld-v0", "mops_ppl.envs.problems:Gridworld", max_episode_steps=50)
register(
    "mops_ppl/LinearQuadratic-v0",
    "mops_ppl.envs.linear_quadratic:LinearQuadratic",
    max_episode_steps=20,
)
register("mops_ppl/SysAdmin-v0", "mops_ppl.envs.sysadmin:SysAdmin")
register("mops_ppl/Clinic-v0", "mops_ppl.envs.clinic:Clinic")
