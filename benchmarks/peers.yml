# Settings for peers on the tasks that RL Zoo has no entry for, in the zoo's format.
# Each is the best of two or three, tried for 6 to 30 seconds on seed 1.

ppo-mask:
  MaskedTaxi-v0:
    policy: MlpPolicy
    n_timesteps: 200_000
    normalize: {norm_obs: false, norm_reward: true}
    n_envs: 8
    n_steps: 128
    batch_size: 256
    n_epochs: 10
    gamma: 0.97
    gae_lambda: 0.9
    ent_coef: 0.01
    learning_rate: 0.002

ppo-lstm:
  Copy-v0: &copy
    policy: MlpLstmPolicy
    n_timesteps: 200_000
    n_envs: 16
    n_steps: 16
    batch_size: 256
    n_epochs: 4
    gamma: 0.95
    gae_lambda: 0.9
    ent_coef: 0.01
    learning_rate: 0.003
    policy_kwargs: dict(ortho_init=False, activation_fn=nn.ReLU, lstm_hidden_size=64, net_arch=[64])
  DuplicatedInput-v0:
    <<: *copy
    n_epochs: 8
    gamma: 0.9
    ent_coef: 0.03
    learning_rate: 0.006
  Reverse-v0:
    <<: *copy
    n_steps: 32
    batch_size: 512
    n_epochs: 6
    gamma: 0.99
    gae_lambda: 0.95
    ent_coef: 0.05
    learning_rate: 0.006
  Recall-v0:
    <<: *copy
    # With MlpLstmPolicy, two settings were still at chance after 110,000 steps.
    policy: benchmarks.harness.peer_policies.LongMemoryPolicy
    n_envs: 32
    n_steps: 22  # one episode, so that the gradient reaches the cue
    batch_size: 704
    n_epochs: 8
    gamma: 0.99
    gae_lambda: 0.95
    learning_rate: 0.006

dqn:
  # The MinAtar paper's network. Its settings are for millions of steps, so these take larger and fewer updates.
  MinAtarBreakout-v0:
    policy: benchmarks.harness.peer_policies.MinAtarPolicy
    n_timesteps: 200_000
    n_envs: 8
    train_freq: 1
    batch_size: 64
    n_steps: 5
    learning_rate: 0.001
    buffer_size: 100_000
    learning_starts: 5_000
    target_update_interval: 1_000
    exploration_fraction: 0.1
    exploration_final_eps: 0.05
