preset: default
relief: {mode: shadow, after: 10m, margin: 3%, minPodAge: 1h, kinds: [Deployment, StatefulSet], maxMoves: 2}
