"""The physics engines behind one interface: C MuJoCo, MJX and MuJoCo Warp."""
