"""Time compiled Jacobians and Hessians against their functions, and against JAX."""

from collections.abc import Sequence

from bench import gradients, jacobian_programs


def main(arguments: Sequence[str] | None = None) -> None:
    gradients.compare("jacobians", __doc__, jacobian_programs.inputs, arguments)


if __name__ == "__main__":
    main()
