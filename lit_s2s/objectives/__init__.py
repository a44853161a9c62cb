"""What training minimises. An objective is handed the network and a batch. No Lightning."""
