"""Turns a causal model that was never written for streaming into one with the runtime's flat state.

| File | Job |
|---|---|
| `original.py` | Calls the user's model, and makes trial inputs for it |
| `own_state.py` | Finds the state that the model takes and returns |
| `rules.py` | Lists the calls that hide a state: recurrent layers, and padding on the left |
| `survey.py` | Finds which of a model's calls those are |
| `step.py` | Runs the model with all of that state in one tensor |
| `trial.py` | Holds one random input, and judges outputs for it |
| `proof.py` | Compares the result with the original, and names the module at fault |
| `convert.py` | Does all of the above in order, and describes the result |
| `capture.py` | Turns the result into a graph, for a `.pt` or a `.pt2` |
| `training.py` | Tells whether that graph would train as the model does |
"""
