"""The process that renders a clip. Without arguments it only tests its GL back end."""

import sys
from collections.abc import Generator
from pathlib import Path

import imageio_ffmpeg
import mujoco
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from rlpipe.config.schema import Render
from rlpipe.render.overlay import Ghost, aim_camera, draw_marker, is_pose
from rlpipe.robots import geometry
from rlpipe.scene import store

LAG_S = 0.14  # the time constant with which the camera follows a legged robot


def frames(
    clip: dict[str, np.ndarray], folder: Path, config: Render, colliders: bool
) -> Generator[Image.Image, None, None]:
    """Render a clip's frames with the model in `folder`. `colliders` highlights those geoms."""
    model, agent = store.load_spec(folder).compile(), store.load_description(folder).agents[0]
    model.vis.global_.offwidth, model.vis.global_.offheight = config.width, config.height
    model.vis.quality.offsamples = 4 if colliders else 0
    model.vis.quality.numslices, model.vis.quality.numstacks = 18, 8
    model.stat.extent = min(model.stat.extent, 3)  # a large terrain would clip the robot away
    options, camera, data = mujoco.MjvOption(), mujoco.MjvCamera(), mujoco.MjData(model)
    if colliders:
        _tint_colliders(model)
    names = [key.removeprefix("marker.") for key in clip if key.startswith("marker.")]
    follows = 1 - np.exp(-1 / config.fps / LAG_S)
    ghosts = [name for name in names if is_pose(clip[f"marker.{name}"][0], model)]
    with mujoco.Renderer(model, config.height, config.width) as renderer:
        for index, qpos in enumerate(clip["qpos"]):
            data.qpos[:] = qpos
            if "mocap" in clip:
                data.mocap_pos[:], data.mocap_quat[:] = np.hsplit(clip["mocap"][index], [3])
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            mujoco.mj_camlight(model, data)
            if index == 0:
                aim_camera(camera, model, data, agent)
                ghost = Ghost(model, data, agent) if ghosts else None
                if ghost:
                    camera.lookat += ghost.shift / 2
                    camera.distance *= 1.15
                offset = camera.lookat - data.body(agent.base).xpos
            if agent.feet:
                camera.lookat += follows * (data.body(agent.base).xpos + offset - camera.lookat)
            renderer.update_scene(data, camera, options)
            # In software, these two make a frame ten times as costly.
            renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
            renderer.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
            for name in names:
                draw = ghost.draw if ghost and name in ghosts else draw_marker
                draw(renderer.scene, clip[f"marker.{name}"][index], clip[f"style.{name}"])
            frame = _with_legend(renderer.render(), {name: clip[f"style.{name}"] for name in names})
            yield _with_insets(
                frame, [clip[key][index] for key in clip if key.startswith("image.")]
            )


def _tint_colliders(model: mujoco.MjModel) -> None:
    robot = model.geom_bodyid > 0
    model.geom_matid[robot] = -1
    model.geom_rgba[robot] = [0.85, 0.85, 0.9, 0.35]
    solid = geometry.colliders(model, list(range(1, model.nbody)))
    model.geom_rgba[solid], model.geom_group[solid] = [1, 0.25, 0.1, 0.9], 0


def _with_legend(pixels: np.ndarray, styles: dict[str, np.ndarray]) -> Image.Image:
    image = Image.fromarray(pixels)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(16)
    for line, (name, style) in enumerate(styles.items()):
        top = 10 + 22 * line
        draw.rectangle((10, top + 3, 24, top + 17), fill=tuple(int(255 * c) for c in style[:3]))
        draw.text((32, top), name, fill=(25, 30, 40), font=font)
    return image


def _with_insets(frame: Image.Image, images: list[np.ndarray]) -> Image.Image:
    """Add the cameras' images down the right edge, with what is near in white."""
    width, top = frame.width // 4, 0
    for image in images:
        inset = Image.fromarray((255 * image).astype(np.uint8))
        inset = inset.resize((width, width * inset.height // inset.width), Image.Resampling.NEAREST)
        frame.paste(ImageOps.expand(inset, 1, "white"), (frame.width - width - 2, top))
        top += inset.height + 2
    return frame


def main() -> None:
    """Render a clip. Arguments: its file, the model's folder, the output, and `render` as JSON."""
    if len(sys.argv) == 1:
        with mujoco.Renderer(mujoco.MjModel.from_xml_string("<mujoco/>"), 16, 16) as renderer:
            renderer.render()
        return
    clip, folder, output = map(Path, sys.argv[1:4])
    config = Render.model_validate_json(sys.argv[4])
    images = frames(dict(np.load(clip)), folder, config, colliders=output.suffix == ".png")
    first = next(images)  # a back end that does not work fails here, before any file is made
    if output.suffix != ".mp4":
        first.save(output)
        images.close()
        return
    draft = output.with_name(f".{output.name}")
    writer = imageio_ffmpeg.write_frames(
        str(draft),
        first.size,
        fps=config.fps,
        macro_block_size=2,
        output_params=["-preset", "veryfast", "-movflags", "+faststart"],
    )
    writer.send(None)
    writer.send(first.tobytes())
    for image in images:
        writer.send(image.tobytes())
    writer.close()
    draft.replace(output)


if __name__ == "__main__":
    main()
