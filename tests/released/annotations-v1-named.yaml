loadgate.io/queue: "0.2000,2026-12-25T08:45:37Z"
trial.loadgate.io/queue: "3.0000,2026-12-25T08:45:37Z"
