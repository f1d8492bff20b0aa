from p3o_teleop.cli import main

if __name__ == "__main__":
    main()
