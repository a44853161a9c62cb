from lit_s2s.cli.main import main

if __name__ == "__main__":
    main()
