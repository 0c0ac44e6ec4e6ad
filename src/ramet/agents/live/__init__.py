"""Agents that `ramet start` leaves running, and that people watch and talk to.

Each has a *keeper*: a small Ramet process that starts the agent's program, follows its state, hands
it queued prompts and takes checkpoints. Commands only write to the store and wake the keeper.

| Module | Job |
|---|---|
| `control` | What commands do: start a keeper, queue a prompt, attach, peek and wait |
| `keeper` | The keeper's life: its lock, its signals, and headless turns |
| `interactive` | Runs the agent's own interface, and works out its state |
| `programs` | How each program is started, and what its screen means |
| `reporter` | Records states and turns, and tells the user |
| `tmux` | The terminal that outlives Ramet |
"""
