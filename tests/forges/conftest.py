import pytest

from tests.support.forges.github import GitHubSite


@pytest.fixture(scope="module", params=["github", pytest.param("gitea", marks=pytest.mark.slow)])
def each_site(request, tmp_path_factory):
    if request.param == "gitea":
        yield request.getfixturevalue("gitea_site")
        return
    with GitHubSite(tmp_path_factory.mktemp("github")) as site:
        site.largest_page = 20
        yield site
