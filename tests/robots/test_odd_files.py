"""Clips and terrains at the edge of what their readers take."""

import numpy as np
import pytest
from support import plan_of

from rlpipe.errors import UserError
from rlpipe.scene.terrain.ground import Ground


def test_a_clip_with_more_joint_names_than_columns_is_refused(tmp_path):
    names = ["root", *plan_of("robot=quadruped")[0].robot.joints]
    np.savez(tmp_path / "clip.npz", qpos=np.zeros((30, 12)), joint_names=names, fps=30)
    with pytest.raises(UserError, match="joints and their names differ: 12 and 13"):
        plan_of("task=imitation", "robot=quadruped", f"task.clip={tmp_path / 'clip.npz'}")


def test_the_last_of_very_many_boxes_has_its_height():
    x, y = np.divmod(np.arange(182**2), 182)
    boxes = np.column_stack([x, x + 1, y, y + 1, 1 + x + y]) / 10
    ground = Ground(np.full(2, 9.1), np.full(2, 9.1), np.array(0.0), boxes)
    assert ground.height(np.array([18.15, 18.15])) == 36.3
