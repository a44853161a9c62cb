from lit_s2s.cli.main import train

if __name__ == "__main__":
    train()
