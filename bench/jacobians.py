"""Time compiled Jacobians and Hessians against their functions, and against JAX."""

from collections.abc import Sequence

from bench import gradients, jacobian_programs


def main(arguments: Sequence[str] | None = None) -> None:
    def cases(scale: float) -> list[gradients.Case]:
        found = jacobian_programs.inputs(scale).items()
        return [gradients.Case(f, args, gradients.derivative(kind)) for f, (kind, args) in found]

    gradients.compare("jacobians", __doc__, cases, arguments)


if __name__ == "__main__":
    main()
