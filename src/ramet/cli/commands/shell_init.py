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
    script = completion(root, {}, "ramet", "_RAMET_COMPLETE").source()
    function = _FISH_FUNCTION if shell == "fish" else _POSIX_FUNCTION
    call.result(None, function + _ZSH_COMPLETION_SYSTEM * (shell == "zsh") + script)
