"""Published methods that the papers compare with. Each is an ordinary LightningModule on the standard clip loader."""
