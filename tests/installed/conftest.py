def pytest_addoption(parser):
    parser.addoption("--build-dir", help="test what `cmake --install` makes of this folder")
    parser.addoption("--wheel", help="test what pip makes of this wheel")
