import gc


def start() -> None:
    # Imports make many objects and next to no garbage. Looking through them, while they load and
    # again at the exit, would take a quarter of a short command's time.
    gc.disable()
    from shiftboss_cli.main import main

    gc.freeze()
    gc.enable()
    main()


if __name__ == "__main__":
    start()
