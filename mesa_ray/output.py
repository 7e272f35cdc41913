"""A line for the user."""

from mesa_ray.errors import OutputClosed


def say(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:
        raise OutputClosed from None
