# REINFORCE's defaults and a budget. "auto" picks the policy from the observation space.
default:
  policy: auto
  n_timesteps: 500000

atari:
  policy: CnnPolicy
  n_timesteps: 10000000
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
