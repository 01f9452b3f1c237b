# PCL's defaults and a budget. "auto" picks the policy from the observation space.
default:
  policy: auto
  n_timesteps: 100000

atari:
  policy: CnnPolicy
  n_timesteps: 10000000
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  buffer_size: 100000  # a stack of frames is 28 kB
