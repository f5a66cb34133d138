"""What StableHLO needs beside the core ops."""
