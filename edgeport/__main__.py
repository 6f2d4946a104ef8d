"""The `edgeport` program. It imports nothing until it can handle Ctrl-C."""


def main() -> None:
    try:
        from edgeport.supervisor import run_supervised

        run_supervised()
    except KeyboardInterrupt:
        raise SystemExit(130) from None


if __name__ == "__main__":
    main()
