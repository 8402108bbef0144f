"""What the generator and the runtime share: errors, signatures and the manifest."""

VERSION = "0.1.0"
