import sys

from tests.support.clients import ROOT, run


async def test_the_demo_runs_from_a_wheel_outside_the_checkout_and_cleans_up(tmp_path):
    site, scratch = tmp_path / "site", tmp_path / "scratch"
    scratch.mkdir()
    await run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    [wheel] = tmp_path.glob("*.whl")
    await run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "-t", site, wheel)
    assert (site / "waypost/py.typed").is_file()

    # The demo must ignore settings that name real data.
    env = {"PYTHONPATH": str(site), "TMPDIR": str(scratch), "WAYPOST_DATABASE_URL": "not a URL"}
    origin = await run(sys.executable, "-c", "import waypost; print(waypost.__file__)", env=env, cwd=tmp_path)
    assert origin.out.startswith(str(site))
    ran = await run(site / "bin/waypost", "demo", env=env, cwd=tmp_path)
    story = ("does not exist yet", "makes the folder", "| tar -x", "house-rules.md", "is completed", "HTTP 401")
    assert [text for text in story if text not in ran.out] == []
    assert (ran.err, list(scratch.iterdir())) == ("", [])
