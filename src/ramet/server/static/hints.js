// The service's hints speak of commands and flags. Where the page has a control, this names it.

const CONTROLS = [
  [/add: --commit/, "Commit them, or press Merge and tick “Commit uncommitted changes first”."],
  [/with --into/, "Press Merge, and name a branch under “Into branch”."],
  [/with --gate/, "Set `gate` in .ramet.toml."],
  [/^Merge \S+ into it, fix/, "Press Sync, fix what fails, and try again."],
  [/^Merge \S+ into it, resolve|ramet sync .*--resolve/, "Have its agent merge the target and resolve that, or do it there yourself."],
  [/land it with --squash/, "Its commits conflict one by one but not as a whole: press Merge and choose Squash."],
  [/^See: ramet wait /, "Wait for its agent, or press Stop."],
  [/ramet runs cancel /, "Wait for it to end, or press Cancel on the run's page."],
  [/see `ramet ls`\), or raise/, "Merge or discard one, or raise `limit` in the settings."],
  [/^See `ramet ls`|: ramet runs( ls)?$/, ""],
  [/ramet send /, "Reply to the agent on its worktree's page, or press Stop there."],
  [/ramet stop /, "Wait for its agent, or press Stop on the worktree's page."],
  [/ramet start /, "Press Start agent."],
  [/`ramet sync .*` first/, "Press Sync first."],
  [/ramet discard /, "Press Discard to drop it."],
  [/ramet restore /, "Restore it from Snapshots, on the overview."],
  [/^Run the same command again/, "Try again."],
  [/^Make one with: ramet token/, "Sign in with the link that `ramet serve` printed."],
  [/^Give the text, or -/, "Type a message."],
  [/openapi\.json/, ""],
];

export function inPageWords(hint) {
  const control = CONTROLS.find(([pattern]) => pattern.test(hint));
  if (control) return control[1];
  if (/ramet [a-z]|(^|\s)--[a-z]/.test(hint)) return `This needs a terminal. ${hint}`;
  return hint.replace("land it again", "press Merge again").replace("check it again", "press Check again");
}
