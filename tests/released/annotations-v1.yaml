loadgate.io/cpu: "0.6231,2026-12-25T08:45:37Z"
loadgate.io/network: "1250000000,2026-12-25T08:45:37Z"
loadgate.io/tiny: "1.5e-07,2026-12-25T08:45:37Z"
