// Scrolls to a listing's top when another page of it is chosen.
addEventListener("click", (event) => event.target.closest?.(".listings .pager a")?.closest(".listings").scrollIntoView());
