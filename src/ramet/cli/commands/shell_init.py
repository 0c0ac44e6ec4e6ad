"""`ramet shell-init`."""

import click

from ramet.cli.invocation import Invocation, command

_POSIX_FUNCTION = """\
ramet() {
  if [ "${1-}" = cd ] && [ "${2-}" != -h ] && [ "${2-}" != --help ]; then
    local ramet_place
    ramet_place="$(command ramet "$@")" && builtin cd -- "$ramet_place"
  else
    command ramet "$@"
  fi
}
"""
_FISH_FUNCTION = """\
function ramet
  if test "$argv[1]" = cd; and not contains -- "$argv[2]" -h --help
    set -l place (command ramet $argv); and cd $place
  else
    command ramet $argv
  end
end
"""
# Click's own script needs bash 4.4, and macOS has 3.2, which lacks `compopt` and `-o nosort`. Where
# Ramet has nothing to offer, as for a path, `-o default` lets bash complete file names.
_BASH_COMPLETION = """\
_ramet_completion() {
  local IFS=$'\\n' answers answer
  answers=$(env COMP_WORDS="${COMP_WORDS[*]}" COMP_CWORD="$COMP_CWORD" \\
    _RAMET_COMPLETE=bash_complete ramet)
  COMPREPLY=()
  while read -r answer; do
    case $answer in plain,*) COMPREPLY+=("${answer#plain,}") ;; esac
  done <<< "$answers"
}
complete -o default -F _ramet_completion ramet
"""
_ZSH_COMPLETION_SYSTEM = "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i; }\n"


@command(
    "shell-init",
    'eval "$(ramet shell-init bash)"    # in ~/.bashrc; the same for zsh',
    "ramet shell-init fish | source     # in ~/.config/fish/config.fish",
    has_result=False,
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def shell_init(call: Invocation, shell: str) -> None:
    """Print the shell code for `ramet cd` and for completion."""
    from click.shell_completion import get_completion_class

    completion = get_completion_class(shell)
    assert completion
    root = click.get_current_context().find_root().command
    script = _BASH_COMPLETION
    if shell != "bash":
        script = completion(root, {}, "ramet", "_RAMET_COMPLETE").source()
    function = _FISH_FUNCTION if shell == "fish" else _POSIX_FUNCTION
    call.result(None, function + _ZSH_COMPLETION_SYSTEM * (shell == "zsh") + script)
